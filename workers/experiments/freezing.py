"""The runner's side of a reference job, which gives a model its expected outputs once and for all."""

from collections.abc import Callable
from pathlib import Path

from workers.execution import Fields
from workers.execution.onnx_cases import laid_out
from workers.execution.workspace import START_SECONDS
from workers.experiments.lab import Lab
from workers.experiments.runtimes import EVALUATOR
from workers.harness.onnx_case import MODEL, REFERENCE_MODEL
from workers.machine.limits import GB
from workers.protocol import Against, Job, Outcome
from workers.shared.errors import InconclusiveError

SECONDS_PER_GB = 300  # of the case, for each run and on top of its own time-out


def needs_build(job: Job) -> bool:
    """onnx's evaluator runs in the runner's own interpreter."""
    against = job.against or Against()
    return not (against.kind == "reference" or (against.kind, against.name) == ("backend", EVALUATOR))


def freeze(job: Job, path: Path, lab: Lab, send: Callable[[Path, str], None]) -> Fields:
    """Sends the outputs with their origin in words, or says why there are none. Gives the fields of a Result.

    A job that `checks_reference` sends nothing: its result is how the outputs compare with those that the case has.
    """
    against = job.against or Against()
    other_model = (against.name or "another model") if against.kind == "model" else ""
    limits = job.model_dump(include={"rtol", "atol"}, exclude_none=True) | {"criteria": job.criteria.model_dump()}
    with laid_out(path, lab.folder) as case:
        seconds = job.timeout + SECONDS_PER_GB * sum(file.stat().st_size for file in case.rglob("*")) / GB
        request = {"case": str(case), "model": str(case / (REFERENCE_MODEL if other_model else MODEL))}
        asked = request | {
            "name": other_model,
            "result": str(lab.result),
            "limits": limits,
            "check": job.checks_reference,
        }
        try:
            [found] = lab.ask(asked, {"reference": against}, lambda side: seconds if side else seconds + START_SECONDS)
        except TimeoutError:
            raise InconclusiveError("The runner took too long to read the model and write its outputs.") from None
    if "origin" not in found:
        return found
    send(lab.result, found["origin"])
    return {"outcome": Outcome.PASS}
