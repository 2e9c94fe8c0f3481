"""Turns what a run left behind into a result that is fit to send."""

import logging
import re
import signal
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from workers.builds.crossing import Crossing
from workers.confinement.refusals import fatal_lines
from workers.execution import Fields
from workers.execution.origins import about_tests, script_uses_tests, with_origins
from workers.execution.workspace import Workspace
from workers.harness.channel import SKIP_STATUS
from workers.harness.summary import gravest_output
from workers.machine.faults import machine_fault, no_device
from workers.machine.hardware import machine_fingerprint
from workers.protocol import ADDED_PREFIX, FAILURES, Job, Outcome, Result
from workers.shared.disk import DISK_IS_FULL, SAYS_FULL
from workers.shared.errors import CancelledError, InconclusiveError

logger = logging.getLogger(__name__)

REASON_CHARACTERS = 500
MOST_OUTPUTS = 100
NOT_TEXT = re.compile("[\0\ud800-\udfff]")


def run_job(
    workspace: Workspace, job: Job, path: Path, run: Callable[[Job, Path], Fields], crossing: Crossing | None
) -> Result:
    """Gives a result whatever `run` does, unless the batch is cancelled."""
    started = time.monotonic()
    machine = {**machine_fingerprint(), "python": workspace.build.interpreter.version}
    versions = workspace.build.added.versions if workspace.build.added else {}
    added = {ADDED_PREFIX + name: version for name, version in versions.items()}
    try:
        fields = run(job, path)
        if fault := machine_fault_in(fields["outcome"], fields["log"], workspace):
            fields |= {"outcome": Outcome.INCONCLUSIVE, "reason": fault}
        told = {name: text for name, text in fields.get("fingerprint", {}).items() if not name.startswith(ADDED_PREFIX)}
        fields["fingerprint"] = machine | told | added
        fields = with_origins(fields, workspace.build) | {"seconds": time.monotonic() - started}
        opened = fields.pop("opened", None)
        if crossing:
            used = opened is None or script_uses_tests(path.read_text(errors="replace"), opened, crossing)
            fields |= about_tests(crossing, used=used)
        return make_result(job, fields)
    except CancelledError:
        raise
    except Exception as error:
        return make_result(job, no_evidence(error) | {"fingerprint": machine | added})


def no_evidence(error: Exception) -> Fields:
    if isinstance(error, InconclusiveError):
        return {"outcome": Outcome.INCONCLUSIVE, "reason": str(error), "log": error.log}
    log = "".join(traceback.format_exception(error))
    reason = f"The runner failed: {type(error).__name__}: {error}"
    logger.warning("%s", reason)
    if SAYS_FULL.search(str(error)):
        reason = DISK_IS_FULL
    return {"outcome": Outcome.INCONCLUSIVE, "reason": reason, "log": log}


def read_exit(status: int | None, seconds: float, out_of_memory: bool = False) -> Fields:
    """The outcome that an exit status stands for. `status` is None after a time-out."""
    if status is None:
        return {"outcome": Outcome.TIMEOUT, "reason": f"Still running after {seconds:g} s."}
    if out_of_memory:
        return {"outcome": Outcome.CRASH, "reason": "Killed for using more memory than the runner allows."}
    if 128 < status < 128 + signal.NSIG:
        names = {number.value: number.name for number in signal.Signals}
        name = names.get(status - 128, f"signal {status - 128}")
        return {"outcome": Outcome.CRASH, "reason": f"Killed by {name}."}
    if status == 0:
        return {"outcome": Outcome.PASS}
    return {"outcome": Outcome.SKIPPED if status == SKIP_STATUS else Outcome.ERROR, "reason": f"Exit status {status}."}


def worst_outputs(outputs: list[Fields]) -> list[Fields]:
    """At most MOST_OUTPUTS, in their own order."""

    def badness(index: int) -> tuple[bool, float]:
        return outputs[index]["outcome"] != Outcome.PASS, (outputs[index]["figures"] or {}).get("tolerance_used") or 0

    return [outputs[index] for index in sorted(sorted(range(len(outputs)), key=badness, reverse=True)[:MOST_OUTPUTS])]


def make_result(job: Job, fields: Fields) -> Result:
    fields = {**fields, "reason": " ".join(fields.get("reason", "").split())[:REASON_CHARACTERS]}
    gravest = gravest_output(fields.get("outputs", [])) or {}
    fields["diagnosis"] = gravest.get("diagnosis")
    fields["outputs"] = [
        _each_valid(output) | {"picture": output.get("picture") if output is gravest else None}
        for output in worst_outputs(fields.get("outputs", []))
    ]
    fields["fingerprint"] = _each_valid(fields.get("fingerprint", {}))
    fields["changed_tests"] = list(map(_valid, fields.get("changed_tests", [])))
    return Result(job=job.id, **_each_valid(fields))


def machine_fault_in(outcome: Outcome, log: str, workspace: Workspace) -> str:
    """Why the log shows that confinement or the machine decided the outcome. Empty if it does not."""
    died_of = fatal_lines(log, outcome == Outcome.CRASH) if outcome in (Outcome.ERROR, Outcome.CRASH) else []
    if died_of and (refusal := workspace.refusal(died_of)):
        return refusal
    if outcome in FAILURES:
        return machine_fault(log, workspace.build.entry.folder, died=outcome in (Outcome.ERROR, Outcome.CRASH))
    # A pipe or a driver may hide the exit status, and the tracker would then read the log as the case's failure.
    return no_device(log) if outcome == Outcome.PASS else ""


def _each_valid(fields: Fields) -> Fields:
    return {name: _valid(value) for name, value in fields.items()}


def _valid(value: Any) -> Any:
    """JSON and databases take neither NUL nor a lone surrogate."""
    return NOT_TEXT.sub("\ufffd", value) if type(value) is str else value
