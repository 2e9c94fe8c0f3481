"""The runner's side of experiments and of reference results. It starts the children that use onnx's reference."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

from workers.confinement.launcher import Access, Launcher
from workers.confinement.logs import last_line
from workers.confinement.processes import Child
from workers.confinement.view import WORKERS
from workers.execution import Fields
from workers.execution.onnx_cases import ModelRunner, what_to_meet
from workers.execution.workspace import Workspace
from workers.machine.cache import remove
from workers.machine.interpreters import find_interpreter
from workers.machine.limits import GB, Limits
from workers.protocol import FAILURES, Job, Outcome
from workers.shared.errors import InconclusiveError
from workers.shared.variables import for_a_run, inherited_variables

ROUNDS = 3  # of passing without the optimiser and failing with it, so that luck is not taken for a cause
REFERENCE_SECONDS = 60
REFERENCE_GB = 4.0


class Experimenter:
    """Carries out a batch's experiments. Each reproduces a failure, and then varies the backend and the model."""

    def __init__(self, workspace: Workspace, paths: list[Path]) -> None:
        self._workspace = workspace
        self._paths = paths
        self._folder = workspace.reproducers / uuid4().hex  # the child's
        self._models = ModelRunner(workspace)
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
        workspace = self._workspace
        if self._child is None:
            self._folder.mkdir()
            self._child = _start_child("study", workspace.launcher, self._paths, self._folder, workspace.limits)
        child, scratch = self._child, self._folder / "trial.zip"
        child.send(
            path=str(path),
            scratch=str(scratch),
            failure=_for_the_child(failure),
            rtol=what_to_meet(job)["rtol"],
            atol=what_to_meet(job)["atol"],
        )
        while message := child.receive(self._deadline):
            if "done" in message:
                return
            if "trial" in message:
                child.send(result=_for_the_child(self._try(job, scratch)))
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


def _for_the_child(result: Fields) -> Fields:
    outputs = [{key: output[key] for key in ("name", "outcome", "figures")} for output in result.get("outputs", [])]
    return {"outcome": result["outcome"], "reason": result.get("reason", ""), "outputs": outputs}


class NoReferenceError(Exception):
    """Why no reference result can be made, as a clause."""


def make_reference(model: Path, launcher: Launcher) -> tuple[bytes, str]:
    """Gives a model expected outputs, within bounds of time and memory. Returns the bundle, and how they were made."""
    limits = Limits(memory_bytes=int(REFERENCE_GB * GB))
    with TemporaryDirectory(dir=model.parent) as folder:
        result = Path(folder, "bundle")
        with result.open("xb+") as bundle:  # opened first, since the child could put a link in its place
            with _start_child("reference", launcher, [model], result.parent, limits) as child:
                child.send(source=os.fspath(model), result=os.fspath(result))
                try:
                    reply = child.receive(time.monotonic() + REFERENCE_SECONDS) or {}
                except TimeoutError:
                    reply = {"problem": f"onnx's reference needs more than {REFERENCE_SECONDS:g} seconds for it"}
            if "origin" in reply:
                return bundle.read(), reply["origin"]
    if child.out_of_memory:
        reply = {"problem": f"onnx's reference needs more than {REFERENCE_GB:g} GB of memory for it"}
    raise NoReferenceError(reply.get("problem") or f"onnx's reference broke off ({last_line(child.log.text())[:200]})")


def _start_child(program: str, launcher: Launcher, models: Sequence[Path], folder: Path, limits: Limits) -> Child:
    """Starts a program of this package, confined, in the runner's own interpreter, which has onnx.

    It may read the models, and write in the folder, which must be new. It gets nothing of the environment.
    """
    (folder / WORKERS.name).symlink_to(WORKERS)  # since the folder that holds the package may be hidden
    bare = launcher.environment.model_copy(update={"allowed_paths": []})
    launcher = replace(launcher, environment=bare, interpreter=find_interpreter(""))
    argv = [str(launcher.interpreter.path), "-m", f"{__package__}.{program}"]
    variables = for_a_run(inherited_variables(), network=False)
    return launcher.start(argv, folder, variables, Access(models, [folder]), limits, has_channel=True)
