"""Tries out added packages as a script from a report runs: confined, within the limits, and with no network."""

from collections.abc import Sequence
from pathlib import Path

from workers.builds.added.choosing import Trial
from workers.builds.pypi import IMPORT_SECONDS, NUMPY_CLASH
from workers.builds.recipe import Build, BuildRequest
from workers.builds.turns import clean_checkout
from workers.confinement.logs import last_line
from workers.confinement.refusals import last_lines
from workers.execution.workspace import open_workspace
from workers.harness.packages_program import REFUSES_MODEL
from workers.machine.limits import Limits
from workers.machine.slots import Slot
from workers.shared.errors import UnusableError


def try_out(
    request: BuildRequest, reproducers: Path, limits: Limits, build: Build, modules: Sequence[str], left: Sequence[str]
) -> Trial:
    with open_workspace(request, build, reproducers, limits, Slot(), network=False) as workspace:
        workspace.check_sandbox()
        with clean_checkout(build, request.cancelled):
            child = workspace.start_harness("packages", ",".join(modules), ",".join(left), reproducers=[])
            done = child.finish(IMPORT_SECONDS)
        if done.status is None:  # other versions are unlikely to do better, and the batch is waiting
            raise UnusableError(f"The added packages had not been imported after {IMPORT_SECONDS} s.")
        if done.status in (0, REFUSES_MODEL) and NUMPY_CLASH not in done.output:
            return Trial(refuses_model=bool(left) and done.status == REFUSES_MODEL)
        cause = last_line(done.output) or f"exit status {done.status}"
        return Trial(
            f"{cause} {workspace.refusal(last_lines(done.output))}".rstrip(),
            log=f"Importing {', '.join(modules)}\n{done.output}",
        )
