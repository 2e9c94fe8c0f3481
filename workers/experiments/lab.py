"""The runner's side of the programs that parse models and handle tensors, which it never does itself.

A program runs confined in the runner's own interpreter. It can start nothing, so it asks for what needs a runtime:

runner:  a request, with "scratch", the one folder that the program can write in
program: {"open": side}                                    runner: `Runtime.about`, or an outcome and a reason
program: {"evaluate": side, "model", "inputs", "optimize"} runner: as `Runtime.evaluate`
program: {"restart": side}
program: {"found": anything}, any number of times, and then {"done"}
"""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Self
from uuid import uuid4

from workers.builds.recipe import BuildRequest
from workers.confinement.launcher import Access
from workers.confinement.logs import last_line
from workers.confinement.processes import Child
from workers.confinement.view import WORKERS
from workers.execution import Fields
from workers.execution.workspace import Workspace
from workers.experiments.runtimes import Runtime, Runtimes, UnsuitableError, bare_launcher
from workers.machine.cache import remove
from workers.machine.limits import Limits
from workers.protocol import Against, Outcome
from workers.shared.errors import InconclusiveError
from workers.shared.variables import for_a_run, inherited_variables

Sides = Mapping[str, Against | None]  # those that a program may ask for, by name; None is the subject


class Lab(ExitStack):
    """One program, the runtimes that it asks for, and the folder that they all can read."""

    def __init__(self, program: str, request: BuildRequest, reproducers: Path, limits: Limits) -> None:
        """It takes no slot, so it suits only a reference that needs no build. `on` makes one for any other."""
        super().__init__()
        self.folder = reproducers / uuid4().hex
        self.callback(remove, self.folder)
        self.scratch, self.result = self.folder / "scratch", self.folder / "result.zip"
        self.scratch.mkdir(parents=True)
        self.result.touch()  # the program can fill it, but cannot put a link in its place
        self.runtimes = self.enter_context(Runtimes(request, reproducers, self.folder, limits))
        self.callback(self._stop)
        self._program, self._launcher, self._limits = program, bare_launcher(request.launcher), limits
        self._child: Child | None = None

    @classmethod
    def on(cls, workspace: Workspace, program: str, request: BuildRequest) -> Self:
        lab = cls(program, request, workspace.reproducers, workspace.limits)
        lab.runtimes.adopt(workspace)
        return lab

    def ask(self, request: Fields, sides: Sides, seconds: Callable[[str], float]) -> Iterator[Fields]:
        """Gives what the program finds. Raises TimeoutError and InconclusiveError.

        `seconds` says how long the next step may take: a run on the side of that name, or else the program's own.
        """
        child = self._child = self._child or self._start()

        @cache
        def runtime(side: str) -> Runtime:
            return self.runtimes.reference(against) if (against := sides[side]) else self.runtimes.subject()

        try:
            child.send(**request, scratch=str(self.scratch))
            while message := child.receive(time.monotonic() + seconds("")):
                match message:
                    case {"found": found}:
                        yield found
                    case {"open": side}:
                        child.send(**self._about(partial(runtime, side)))
                    case {"evaluate": side, **run}:
                        child.send(**runtime(side).evaluate(**run, seconds=seconds(side)))
                    case {"restart": side}:
                        runtime(side).restart()
                    case _:
                        return
            log = child.log.text()
            raise InconclusiveError("out of memory" if child.out_of_memory else last_line(log)[:200], log)
        except BaseException:
            self._stop()  # or a late message would be taken for the next request's
            raise

    def _stop(self) -> None:
        if self._child:
            self._child.close()
        self._child = None

    def _about(self, start: Callable[[], Runtime]) -> Fields:
        try:
            return start().about
        except InconclusiveError as error:
            outcome = Outcome.UNSUPPORTED if isinstance(error, UnsuitableError) else Outcome.INCONCLUSIVE
            return {"outcome": outcome, "reason": self._launcher.mask.text(str(error))}

    def _start(self) -> Child:
        if not (link := self.folder / WORKERS.name).is_symlink():
            link.symlink_to(WORKERS)  # since the folder that holds the package may be hidden
        argv = [str(self._launcher.interpreter.path), "-m", f"{__package__}.{self._program}"]
        variables = for_a_run(inherited_variables(), network=False)
        access = Access([self.folder], [self.scratch, self.result])
        return self._launcher.start(argv, self.folder, variables, access, self._limits, has_channel=True)
