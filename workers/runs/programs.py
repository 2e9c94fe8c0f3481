"""Scripts and commands, each in a process of its own."""

import json
import time
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

from workers.builds.pristine import clean_checkout
from workers.errors import InconclusiveError
from workers.harness.compare import summarize
from workers.logs import last_line
from workers.processes import Child
from workers.protocol import Job, Outcome
from workers.runs.ctest import passed_by_skipping
from workers.runs.forks import ScriptStarter
from workers.runs.provenance import programs_in
from workers.runs.results import MOST_OUTPUTS, Fields, read_exit, worst_outputs
from workers.runs.stage import START_SECONDS, Stage


class Messages:
    """What the harness said, from any number of processes."""

    def __init__(self) -> None:
        self.outputs: list[Fields] = []
        self.assertions = 0
        self.origins: set[tuple[str, str]] = set()
        self.opened: set[str] = set()
        self.versions: dict[str, str] = {}
        self.rest: Fields = {}

    def add(self, message: Fields) -> None:
        if output := message.pop("assertion", None):
            self.assertions += 1
            self.outputs.append({"place": str(self.assertions), **output})
            if len(self.outputs) > 10 * MOST_OUTPUTS:
                self.outputs = worst_outputs(self.outputs)
        if opened := message.pop("opened", None):
            self.opened.add(opened)
        self.origins.update(map(tuple, message.pop("origins", ())))
        self.versions |= message.pop("versions", {})
        self.rest |= message


def run_command(stage: Stage, job: Job, path: Path) -> Fields:
    log, heard, build, line = stage.new_log(job), Messages(), stage.build, path.read_text("utf-8")
    heard.origins.update(programs_in(line, stage.variables(job), build))
    # In the checkout, where a sandbox lets a command write, and out of the way of its tests.
    folder = build.checkout / ".git" if (build.pristine / ".git").is_dir() else build.checkout
    with clean_checkout(build, stage.cancelled), NamedTemporaryFile(dir=folder, prefix=".", delete=False) as record:
        with stage.start_command(line, job, Path(record.name)) as child:
            child.log = log
            with suppress(TimeoutError):
                child.receive(time.monotonic() + job.timeout)
        Path(record.name).unlink(missing_ok=True)
        for message in record:
            if message.endswith(b"\n"):  # a killed process may have written half of one
                heard.add(json.loads(message))
        if child.status == 0 and heard.rest.get("has_tests"):
            # What failed outside a test, as in a child process, was meant to.
            heard.outputs = [each for each in heard.outputs if each["outcome"] == "pass" or not each["place"].isdigit()]
        fields = read_exit(child.status, job, child.out_of_memory)
        if child.status == 0 and passed_by_skipping(log.text(), build.entry.folder):
            fields = {"outcome": Outcome.SKIPPED, "reason": "Under ctest, googletest skipped every test or found none."}
    return _conclude(child, child.status, fields, heard)


def run_script(stage: Stage, starter: ScriptStarter, job: Job, path: Path) -> Fields:
    log, heard = stage.new_log(job), Messages()
    with clean_checkout(stage.build, stage.cancelled), starter.start(job, path) as child:
        child.log = log
        while "started" not in heard.rest:
            if not (message := child.receive(time.monotonic() + START_SECONDS)) or "exited" in message:
                raise InconclusiveError(f"Python did not start the script: {last_line(log.text())}", log.text())
            heard.add(message)
        deadline = time.monotonic() + job.timeout
        with suppress(TimeoutError):
            while "exited" not in heard.rest and (message := child.receive(deadline)):
                heard.add(message)
    status = heard.rest.get("exited", child.status)
    return _conclude(child, status, read_exit(status, job, child.out_of_memory), heard) | {"opened": heard.opened}


def _conclude(child: Child, status: int | None, fields: Fields, heard: Messages) -> Fields:
    measured, figures = summarize(heard.outputs)
    exception = heard.rest.get("exception", {})
    if fields["outcome"] not in (Outcome.CRASH, Outcome.TIMEOUT):
        fields |= exception
        if measured != Outcome.PASS:
            failed = next(output["name"] for output in heard.outputs if output["outcome"] == measured)
            fields |= {"outcome": measured, **(exception or {"reason": f"{failed} failed."})}
        elif exception and fields["outcome"] == Outcome.PASS:
            fields["outcome"] = Outcome.ERROR
    if fields["outcome"] == Outcome.PASS and child.log.lost_failures:
        reason = "The output is too long to keep, and too many of its lines look like failures."
        fields |= {"outcome": Outcome.INCONCLUSIVE, "reason": reason}
    return fields | {
        "figures": figures,
        "outputs": heard.outputs,
        "assertions": heard.assertions,
        "fingerprint": heard.versions,
        "origins": sorted(heard.origins),
        "log": child.log.text(),
        "exit_status": status,
        "expect_found": child.log.expect_found(),
        "fresh": True,
    }
