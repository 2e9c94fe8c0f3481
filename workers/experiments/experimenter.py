"""Carries out a batch's experiments: each reproduces a failure, then varies the backend and the model."""

import time
from pathlib import Path
from uuid import uuid4

from workers.cache import remove
from workers.errors import InconclusiveError
from workers.experiments import children
from workers.logs import last_line
from workers.processes import Child
from workers.protocol import FAILURES, Job, Outcome
from workers.runs.models import ModelRunner, tolerances
from workers.runs.results import Fields
from workers.runs.stage import Stage

ROUNDS = 3  # of passing without the optimiser and failing with it, so that luck is not taken for a cause


class Experimenter:
    def __init__(self, stage: Stage, paths: list[Path]) -> None:
        self._stage = stage
        self._paths = paths
        self._folder = stage.reproducers / uuid4().hex  # the child's
        self._models = ModelRunner(stage)
        self._child: Child | None = None
        self._deadline = 0.0

    def run(self, job: Job, path: Path) -> Fields:
        """The fields of the case's own result, with the findings. The job's time-out covers all of it."""
        self._deadline = time.monotonic() + job.timeout
        failure = self._models.run(job.model_copy(update={"fresh": True}), path)
        if failure["outcome"] not in FAILURES:
            return failure
        findings: Fields = {}
        try:
            findings["optimizer"] = self._needs_optimizer(job, path, failure["outcome"])
            self._study(job, path, failure, findings)
        except TimeoutError:
            findings["obstacle"] = f"the {job.timeout:g} seconds for experiments ran out"
            self.close()
        except InconclusiveError as error:
            findings["obstacle"] = f"the experiments broke off ({str(error).rstrip('.')})"
            self.close()
        except BaseException:
            self.close()  # or a late message would be taken for the next job's
            raise
        return failure | {"findings": findings}

    def close(self) -> None:
        self._models.close()
        if self._child:
            self._child.close()
        remove(self._folder)
        self._child = None

    def _needs_optimizer(self, job: Job, path: Path, outcome: str) -> bool | None:
        """None if the backend has no such switch, or did not give the same answers each time."""
        for attempt in range(ROUNDS):
            plain = self._try(job, path, optimize=False)["outcome"]
            if plain != Outcome.PASS:
                return False if plain == outcome and attempt == 0 else None
            if self._try(job, path)["outcome"] != outcome:
                return None
        return True

    def _study(self, job: Job, path: Path, failure: Fields, findings: Fields) -> None:
        stage = self._stage
        if self._child is None:
            self._folder.mkdir()
            self._child = children.start("study_program", stage.launcher, self._paths, self._folder, stage.limits)
        child, scratch = self._child, self._folder / "trial.zip"
        child.send(path=str(path), scratch=str(scratch), failure=_essence(failure), **tolerances(job))
        while message := child.receive(self._deadline):
            if "done" in message:
                return
            if "trial" in message:
                child.send(result=_essence(self._try(job, scratch)))
            else:
                findings |= message["found"]
        raise InconclusiveError("out of memory" if child.out_of_memory else last_line(child.log.text())[:200])

    def _try(self, job: Job, path: Path, optimize: bool = True) -> Fields:
        seconds = self._deadline - time.monotonic()
        if seconds > 0:
            result = self._models.run(job.model_copy(update={"timeout": seconds}), path, optimize)
            if result["outcome"] != Outcome.TIMEOUT:
                return result
        raise TimeoutError


def _essence(result: Fields) -> Fields:
    outputs = [{key: output[key] for key in ("name", "outcome", "figures")} for output in result.get("outputs", [])]
    return {"outcome": result["outcome"], "reason": result.get("reason", ""), "outputs": outputs}
