"""Starts this package's programs, confined, in the runner's own interpreter, which has onnx."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from workers.confinement.launcher import Access, Launcher
from workers.confinement.view import WORKERS
from workers.interpreters import find_interpreter
from workers.limits import Limits
from workers.processes import Child
from workers.variables import for_a_run, inherited_variables


def start(program: str, launcher: Launcher, models: Sequence[Path], folder: Path, limits: Limits) -> Child:
    """It reads the models, and writes in the folder, which must be new. It gets nothing of the environment."""
    (folder / WORKERS.name).symlink_to(WORKERS)  # since the folder that holds the package may be hidden
    bare = launcher.environment.model_copy(update={"allowed_paths": []})
    launcher = replace(launcher, environment=bare, interpreter=find_interpreter(""))
    argv = [str(launcher.interpreter.path), "-m", f"{__package__}.{program}"]
    variables = for_a_run(inherited_variables(), network=False)
    return launcher.start(argv, folder, variables, Access(models, [folder]), limits, talks=True)
