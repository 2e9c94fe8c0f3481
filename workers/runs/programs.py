"""Scripts and commands, each in a process of its own."""

import time
from contextlib import suppress
from pathlib import Path

from workers.builds.pristine import clean_checkout
from workers.errors import InconclusiveError
from workers.harness.compare import summarize
from workers.logs import Log, last_line
from workers.processes import Child
from workers.protocol import Job, Outcome
from workers.runs.ctest import passed_by_skipping
from workers.runs.forks import ScriptStarter
from workers.runs.results import MOST_OUTPUTS, Fields, read_exit, worst_outputs
from workers.runs.stage import START_SECONDS, Stage


def run_command(stage: Stage, job: Job, path: Path) -> Fields:
    log = Log(job.expect)
    with clean_checkout(stage.build, stage.cancelled), stage.start_shell(path.read_text("utf-8"), job) as child:
        child.log = log
        with suppress(TimeoutError):
            child.receive(time.monotonic() + job.timeout)
        fields = read_exit(child.status, job, child.out_of_memory)
        if child.status == 0 and passed_by_skipping(log.text(), stage.build.entry.folder):
            fields = {"outcome": Outcome.SKIPPED, "reason": "Under ctest, googletest skipped every test or found none."}
    return _conclude(child, child.status, fields)


def run_script(stage: Stage, starter: ScriptStarter, job: Job, path: Path) -> Fields:
    log, outputs, count = Log(job.expect), [], 0
    heard: Fields = {}
    with clean_checkout(stage.build, stage.cancelled), starter.start(job, path) as child:
        child.log = log
        if "started" not in (child.receive(time.monotonic() + START_SECONDS) or {}):
            raise InconclusiveError(f"Python did not start the script: {last_line(log.text())}", log.text())
        deadline = time.monotonic() + job.timeout
        with suppress(TimeoutError):
            while "exited" not in heard and (message := child.receive(deadline)):
                if "assertion" in message:
                    count += 1
                    outputs.append(message["assertion"])
                    outputs = worst_outputs(outputs) if len(outputs) > 10 * MOST_OUTPUTS else outputs
                else:
                    heard |= message
    status = heard.get("exited", child.status)
    fields = read_exit(status, job, child.out_of_memory)
    measured, figures = summarize(outputs)
    if fields["outcome"] not in (Outcome.CRASH, Outcome.TIMEOUT):
        fields |= heard.get("exception", {})
        if measured != Outcome.PASS:
            failed = next(output["name"] for output in outputs if output["outcome"] == measured)
            fields |= {"outcome": measured, **heard.get("exception", {"reason": f"{failed} failed."})}
        elif "exception" in heard and fields["outcome"] == Outcome.PASS:
            fields["outcome"] = Outcome.ERROR
    fields |= {"figures": figures, "outputs": outputs, "assertions": count, "fingerprint": heard.get("versions", {})}
    return _conclude(child, status, fields)


def _conclude(child: Child, status: int | None, fields: Fields) -> Fields:
    if fields["outcome"] == Outcome.PASS and child.log.lost_failures:
        reason = "The output is too long to keep, and too many of its lines look like failures."
        fields |= {"outcome": Outcome.INCONCLUSIVE, "reason": reason}
    seen = {"log": child.log.text(), "exit_status": status, "expect_found": child.log.expect_found()}
    return fields | seen | {"fresh": True}
