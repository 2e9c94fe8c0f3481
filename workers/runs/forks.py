"""Starts a batch's scripts. Importing torch takes seconds, so those that begin with it are forks of one parent.

The parent belongs to one batch, and so to one revision and slot. harness.script_program is its other side.
"""

import ast
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from workers.processes import Child
from workers.protocol import Job
from workers.runs.stage import START_SECONDS, Stage, job_variables

HARMLESS = {*sys.stdlib_module_names, "numpy"}  # to import after torch rather than before it
NAMES_A_JOB_VARIABLE = re.compile("ALLCLOSE_(SEED|RTOL|ATOL)")


class ScriptStarter:
    def __init__(self, stage: Stage, paths: list[Path]) -> None:
        self._stage = stage
        self._parent: Child | None = None
        self._family_size = 0
        settings = " ".join([stage.environment.sandbox, *stage.environment.variables.values()])
        may_fork = sys.platform == "linux" and not NAMES_A_JOB_VARIABLE.search(settings)
        forkable = [path for path in paths if may_fork and begins_with_torch(path.read_bytes())]
        self._forkable = set(forkable) if len(forkable) > 1 else set()

    @contextmanager
    def start(self, job: Job, path: Path) -> Iterator[Child]:
        """The process whose messages and log are the script's. A parent ends them with {"exited": status}."""
        parent = self._ready_parent() if path in self._forkable else None
        if parent is None:
            with self._stage.start_harness("script", str(path), reproducers=[path], job=job) as child:
                yield child
            return
        parent.send(path=str(path), variables=job_variables(job))
        try:
            yield parent
        finally:
            if parent.status is not None or parent.family_size() != self._family_size:
                self.close()  # and with it the script that hangs, or whatever it left running

    def close(self) -> None:
        if self._parent:
            self._parent.close()
        self._parent = None

    def _ready_parent(self) -> Child | None:
        if self._parent is None:
            self._parent, ready = self._stage.start_harness("script", reproducers=list(self._forkable)), None
            with suppress(TimeoutError):
                ready = self._parent.receive(time.monotonic() + START_SECONDS)
            self._family_size = self._parent.family_size()
            if not (ready and self._family_size):  # each script then meets the trouble by itself
                self._forkable.clear()
                self.close()
        return self._parent


def begins_with_torch(source: bytes) -> bool:
    """Whether nothing can happen before the import that would change it, such as setting a variable or the path."""
    try:
        statements = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    for statement in statements:
        match statement:
            case ast.Expr(value=ast.Constant()):
                continue
            case ast.Import(names=names):
                modules = [alias.name for alias in names]
            case ast.ImportFrom(module=str(module), level=0):
                modules = [module]
            case _:
                return False
        for package in (module.partition(".")[0] for module in modules):
            if package not in HARMLESS:
                return package == "torch"
    return False
