"""Runs jobs one after another, so that each gets a result whatever happens to it."""

import logging
import time
import traceback
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from workers.builds.crossing import Crossing
from workers.builds.pristine import clean_checkout
from workers.confinement.refusals import fatal_lines
from workers.errors import CancelledError, InconclusiveError
from workers.experiments.experimenter import Experimenter
from workers.faults import DISK_IS_FULL, FULL_DISK, machine_fault, no_device
from workers.fingerprint import machine_fingerprint
from workers.protocol import FAILURES, Job, Outcome, ReproducerKind, Result
from workers.runs.forks import ScriptStarter
from workers.runs.models import ModelRunner
from workers.runs.programs import run_command, run_script
from workers.runs.provenance import about_tests, script_uses_tests, with_origins
from workers.runs.results import Fields, make_result
from workers.runs.stage import Stage

logger = logging.getLogger(__name__)


def run_jobs(
    stage: Stage,
    jobs: list[Job],
    paths: dict[int, Path],
    crossings: dict[int, Crossing],
    report: Callable[[Result], None],
) -> None:
    """`crossings` tells which tests each script or command of a git project has."""
    stage.check_sandbox()
    if model_jobs := [job for job in jobs if job.kind == ReproducerKind.ONNX and not job.experiment]:
        # The harness ends, and frees the device, before any script or command starts.
        with clean_checkout(stage.build, stage.cancelled), closing(ModelRunner(stage)) as models:
            for job in sorted(model_jobs, key=lambda job: job.fresh):
                report(_run(stage, job, paths[job.id], models.run))
    scripts = [paths[job.id] for job in jobs if job.kind == ReproducerKind.SCRIPT]
    with closing(ScriptStarter(stage, scripts)) as starter:
        programs = {
            ReproducerKind.SCRIPT: partial(run_script, stage, starter),
            ReproducerKind.COMMAND: partial(run_command, stage),
        }
        for job in jobs:
            if job.kind in programs:
                report(_run(stage, job, paths[job.id], programs[job.kind], crossings.get(job.id)))
    if experiments := [job for job in jobs if job.experiment]:  # last, so that no evidence waits for them
        experimenter = Experimenter(stage, [paths[job.id] for job in experiments])
        with clean_checkout(stage.build, stage.cancelled), closing(experimenter):
            for job in experiments:
                report(_run(stage, job, paths[job.id], experimenter.run))


def no_evidence(error: Exception) -> Fields:
    if isinstance(error, InconclusiveError):
        return {"outcome": Outcome.INCONCLUSIVE, "reason": str(error), "log": error.log}
    log = "".join(traceback.format_exception(error))
    reason = f"The runner failed: {type(error).__name__}: {error}"
    logger.warning("%s", reason)
    if FULL_DISK.search(str(error)):
        reason = DISK_IS_FULL
    return {"outcome": Outcome.INCONCLUSIVE, "reason": reason, "log": log}


def _run(
    stage: Stage, job: Job, path: Path, run: Callable[[Job, Path], Fields], crossing: Crossing | None = None
) -> Result:
    started = time.monotonic()
    machine = {**machine_fingerprint(), "python": stage.build.interpreter.version}
    try:
        fields = run(job, path)
        if fault := _machine_fault(fields["outcome"], fields["log"], stage):
            fields |= {"outcome": Outcome.INCONCLUSIVE, "reason": fault}
        fields["fingerprint"] = machine | fields.get("fingerprint", {})
        fields = with_origins(fields, stage.build) | {"seconds": time.monotonic() - started}
        opened = fields.pop("opened", None)
        if crossing:
            used = opened is None or script_uses_tests(path.read_text(errors="replace"), opened, crossing)
            fields |= about_tests(crossing, used=used)
        return make_result(job, fields)
    except CancelledError:
        raise
    except Exception as error:
        return make_result(job, no_evidence(error) | {"fingerprint": machine})


def _machine_fault(outcome: Outcome, log: str, stage: Stage) -> str:
    died_of = fatal_lines(log, outcome == Outcome.CRASH) if outcome in (Outcome.ERROR, Outcome.CRASH) else []
    if died_of and (refusal := stage.refusal(died_of)):
        return refusal
    if outcome in FAILURES:
        return machine_fault(log, stage.build.entry.folder, died=outcome in (Outcome.ERROR, Outcome.CRASH))
    # A pipe or a driver may hide the exit status, and the tracker would then read the log as the case's failure.
    return no_device(log) if outcome == Outcome.PASS else ""
