"""Runs scripts and commands, each in a process of its own: a new interpreter, or else one of `forks`."""

import json
import re
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile

from workers.builds.turns import records_folder
from workers.confinement.logs import last_line
from workers.confinement.processes import Child
from workers.execution import Fields
from workers.execution.forks import Start, Starter
from workers.execution.origins import programs_in
from workers.execution.parents import Fork
from workers.execution.results import MOST_OUTPUTS, read_exit, worst_outputs
from workers.execution.workspace import START_SECONDS, Workspace
from workers.harness.summary import summarize
from workers.harness.verdict.conclusion import conclude
from workers.protocol import Job, Outcome, ReproducerKind
from workers.shared.errors import InconclusiveError

MOST_CTEST_BYTES = 10_000_000


def run_program(workspace: Workspace, starter: Starter, job: Job, path: Path) -> Fields:
    is_script = job.kind == ReproducerKind.SCRIPT
    return starter.run(job, partial(_run_script, job) if is_script else partial(_run_command, workspace, job, path))


def _run_command(workspace: Workspace, job: Job, path: Path, start: Start) -> Fields:
    messages = Messages()
    build, line = workspace.build, path.read_text("utf-8")
    messages.origins.update(programs_in(line, workspace.variables(job), build))
    with NamedTemporaryFile(dir=records_folder(build), prefix=".", delete=False) as record:
        with start({"ALLCLOSE_RECORD": record.name}) as child, suppress(TimeoutError):
            child.receive(time.monotonic() + job.timeout)
        Path(record.name).unlink(missing_ok=True)
        for message in record:
            if message.endswith(b"\n"):  # a killed process may have written half of one
                messages.add(json.loads(message))
        if child.status == 0 and messages.rest.get("has_tests"):
            # The tests passed, so an assertion that failed outside any test, as in a child process, was meant to.
            messages.outputs = [
                each for each in messages.outputs if each["outcome"] == "pass" or not each["place"].isdigit()
            ]
        fields = read_exit(child.status, job.timeout, child.out_of_memory)
        if child.status == 0 and _passed_by_skipping(child.log.text(), build.entry.folder):
            fields = {"outcome": Outcome.SKIPPED, "reason": "Under ctest, googletest skipped every test or found none."}
    return _conclude(child, fields, messages)


def _run_script(job: Job, start: Start) -> Fields:
    messages = Messages()
    with start({}) as child:
        while "started" not in messages.rest:
            if not (message := child.receive(time.monotonic() + START_SECONDS)):
                log = child.log.text()
                raise InconclusiveError(f"Python did not start the script: {last_line(log)}", log)
            messages.add(message)
        deadline = time.monotonic() + job.timeout
        with suppress(TimeoutError):
            while message := child.receive(deadline):
                messages.add(message)
    fields = _conclude(child, read_exit(child.status, job.timeout, child.out_of_memory), messages)
    outputs = messages.outputs + messages.rest.get("verdict", {}).get("outputs", [])
    fields |= {"outputs": outputs, "figures": summarize(outputs)[1], "opened": messages.opened}
    return conclude(fields, messages.rest, messages.assertions)


class Messages:
    """What the harness said, from any number of processes."""

    def __init__(self) -> None:
        self.outputs: list[Fields] = []
        self.assertions = 0
        self.origins: set[tuple[str, str]] = set()
        self.opened: set[str] = set()
        self.versions: dict[str, str] = {}
        self.rest: Fields = {}  # the last value of every other key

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


def _conclude(child: Child | Fork, fields: Fields, messages: Messages) -> Fields:
    """Joins the outcome of the exit status, in `fields`, with the assertions and the exception that were reported."""
    measured, figures = summarize(messages.outputs)
    exception = messages.rest.get("exception", {})
    if fields["outcome"] not in (Outcome.CRASH, Outcome.TIMEOUT):
        fields |= exception
        if measured != Outcome.PASS:
            failed = next(output["name"] for output in messages.outputs if output["outcome"] == measured)
            fields |= {"outcome": measured, **(exception or {"reason": f"{failed} failed."})}
        elif exception and fields["outcome"] == Outcome.PASS:
            fields["outcome"] = Outcome.ERROR
    if fields["outcome"] == Outcome.PASS and child.log.lost_failures:
        reason = "The output is too long to keep, and too many of its lines look like failures."
        fields |= {"outcome": Outcome.INCONCLUSIVE, "reason": reason}
    return fields | {
        "figures": figures,
        "outputs": messages.outputs,
        "assertions": messages.assertions,
        "fingerprint": messages.versions,
        "origins": sorted(messages.origins),
        "log": child.log.text(),
        "exit_status": child.status,
        "imports": messages.rest.get("imports", []),
        "expect_found": child.log.expect_found(),
        "fresh": True,
    }


def _passed_by_skipping(log: str, build_folder: Path) -> bool:
    """Whether ctest's own record shows that each test that it passed was a googletest program that passed none.

    ctest hides what its tests print, and with that a skip that exits 0.
    """
    record = ""
    for folder in set(re.findall(r"^Test project (/.*)", log, re.MULTILINE)):
        with suppress(OSError, ValueError, RuntimeError):
            path = Path(folder, "Testing/Temporary/LastTest.log").resolve()
            if path.is_relative_to(build_folder) and path.is_file():  # the log may name any path
                with path.open(errors="replace") as file:
                    record += file.read(MOST_CTEST_BYTES)
    return 0 < record.count("\nTest Passed.") <= record.count("\n[  PASSED  ] 0 tests")
