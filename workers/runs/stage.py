"""Where a batch's reproducers run: the build, the environment's variables and sandbox, and the limits."""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from workers import harness
from workers.builds.recipe import Build
from workers.errors import InconclusiveError
from workers.limits import Limits
from workers.logs import last_line
from workers.processes import Child
from workers.protocol import Environment, Job
from workers.runs.ctest import SHOW_FAILURES
from workers.slots import Slot
from workers.variables import with_settings

HARNESS = Path(harness.__file__).parent
STARTUP = HARNESS / "startup"
START_SECONDS = 300  # for a sandbox, an interpreter or a backend to come up; not part of any case's time


@dataclass(frozen=True)
class Stage:
    build: Build
    environment: Environment
    reproducers: Path
    limits: Limits
    slot: Slot
    cancelled: Event

    def start_command(self, line: str, job: Job, record: Path) -> Child:
        """Each Python that it starts is watched, and appends its messages to `record`."""
        variables = self.variables(job) | {"ALLCLOSE_RECORD": str(record)}
        for name, folder in (("PYTHONPATH", STARTUP), ("PATH", STARTUP / "bin")):
            variables[name] = os.pathsep.join(filter(None, [str(folder), variables.get(name)]))
        return self._start(["/bin/sh", "-c", line], variables)

    def start_harness(self, *arguments: str, job: Job | None = None) -> Child:
        argv = [str(self.build.interpreter.path), str(HARNESS / "launch.py"), *arguments]
        return self._start(argv, self.variables(job), talks=True)

    def check_sandbox(self) -> None:
        """A sandbox that cannot start exits like a failing command."""
        if self.environment.sandbox:
            with self._start(["/bin/sh", "-c", "echo started"], self.variables()) as child:
                child.receive(time.monotonic() + START_SECONDS)
            if child.status != 0 or "started" not in child.log.text():
                raise InconclusiveError(f"The sandbox did not start: {last_line(child.log.text())}", child.log.text())

    def variables(self, job: Job | None = None) -> dict[str, str]:
        own = {"ALLCLOSE_DEVICE": self.environment.device, **self.slot.pin(self.environment)}
        own |= job_variables(job) if job else {}
        if self.environment.sandbox:
            own |= {"ALLCLOSE_HARNESS": str(HARNESS), "ALLCLOSE_REPRODUCERS": str(self.reproducers)}
        variables = with_settings(SHOW_FAILURES | self.build.variables | own, self.environment.variables)
        for name in ("ALLCLOSE_RTOL", "ALLCLOSE_ATOL"):  # the tolerance belongs to the case, not to `--set`
            variables.pop(name, None)
        return variables | own

    def _start(self, argv: list[str], variables: dict[str, str], talks: bool = False) -> Child:
        if self.environment.sandbox:
            argv = ["/bin/sh", "-c", f'{self.environment.sandbox.strip()} "$@"', "sandbox", *argv]
        return Child(argv, self.build.checkout, variables, self.cancelled, self.limits, talks)


def job_variables(job: Job) -> dict[str, str]:
    given = {"ALLCLOSE_SEED": job.seed, "ALLCLOSE_RTOL": job.rtol, "ALLCLOSE_ATOL": job.atol}
    return {name: str(value) for name, value in given.items() if value is not None}
