"""The runner's side of experiments. Each reproduces a failure, and then varies the backend and the model."""

import time
from pathlib import Path

from workers.builds.recipe import BuildRequest
from workers.execution import Fields
from workers.execution.onnx_cases import laid_out, what_to_meet
from workers.execution.workspace import Workspace
from workers.experiments.lab import Lab, Sides
from workers.protocol import FAILURES, Against, Job, Outcome
from workers.shared.errors import InconclusiveError

ROUNDS = 3  # of passing without the optimiser and failing with it, so that luck is not taken for a cause
SUBJECT = "subject"
EVALUATORS_SHARE = 0.5  # of the time that is left; it is slow on a large model, and another reference may do


class Experimenter:
    """Carries out a batch's experiments."""

    def __init__(self, request: BuildRequest, workspace: Workspace) -> None:
        self._lab = Lab.on(workspace, "study", request)
        self._deadline = 0.0

    def run(self, job: Job, path: Path) -> Fields:
        """The fields of the case's own result, with the findings. The job's time-out covers all of it."""
        self._deadline = time.monotonic() + job.timeout
        with laid_out(path, self._lab.folder) as case:
            failure = self._lab.runtimes.subject().models.run(job.model_copy(update={"fresh": True}), case)
            if failure["outcome"] not in FAILURES:
                return failure
            findings: Fields = {}
            try:
                findings["optimizer"] = self._needs_optimizer(job, case, failure["outcome"])
                references = _references_for(job)
                request = {"case": str(case), "references": list(references), **what_to_meet(job)}
                for found in self._lab.ask(request, {SUBJECT: None, **references}, self._seconds_for):
                    findings |= found
            except TimeoutError:
                findings["obstacle"] = f"the {job.timeout:g} seconds for experiments ran out"
            except InconclusiveError as error:
                findings["obstacle"] = f"the experiments broke off ({str(error).rstrip('.')})"
        return failure | {"findings": findings}

    def close(self) -> None:
        self._lab.close()

    def _needs_optimizer(self, job: Job, case: Path, outcome: str) -> bool | None:
        """None if the backend has no such switch, or did not give the same answers each time."""
        for attempt in range(ROUNDS):
            plain = self._try(job, case, optimize=False)
            if plain != Outcome.PASS:
                return False if plain == outcome and attempt == 0 else None
            if self._try(job, case) != outcome:
                return None
        return True

    def _try(self, job: Job, case: Path, optimize: bool = True) -> str:
        job = job.model_copy(update={"timeout": self._seconds_for(SUBJECT)})
        outcome: str = self._lab.runtimes.subject().models.run(job, case, optimize)["outcome"]
        if outcome == Outcome.TIMEOUT:
            raise TimeoutError
        return outcome

    def _seconds_for(self, side: str) -> float:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        return left * EVALUATORS_SHARE if side == "reference" else left


def _references_for(job: Job) -> Sides:
    """By kind, in the order to try them. The case's own may have gone wrong since it gave the expected outputs."""
    candidates = [*filter(None, [job.against]), Against(kind="reference"), Against(kind="unoptimized")]
    return {each.kind: each for each in candidates}
