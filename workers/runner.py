"""Claims batches from the tracker, builds their revisions and runs their jobs."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Condition, Event, Semaphore

from workers.api import Api, ApiError
from workers.builds.git import GitRecipe
from workers.builds.pypi import PypiRecipe
from workers.builds.recipe import Order, Recipe
from workers.cache import Cache
from workers.errors import BuildError, CancelledError, InconclusiveError
from workers.interpreters import find_interpreter
from workers.lease import Lease
from workers.limits import Limits, cache_budget
from workers.protocol import Batch, BuildReport, Claim, Job, ReproducerKind
from workers.reproducers import fetch_reproducers
from workers.runs.jobs import no_evidence, run_jobs
from workers.runs.results import make_result
from workers.runs.stage import Stage
from workers.variables import inherited_variables

logger = logging.getLogger(__name__)

TURN_SECONDS = 60
STOP_SECONDS = 10
IMPORTS_ONNX = re.compile(rb"^\s*(?:from|import)\s(?:[\w., ]*,)?\s*onnx\b", re.MULTILINE)


class Runner:
    def __init__(
        self, api_url: str, token: str, home: Path, name: str, slots: int = 1, cache_bytes: int | None = None
    ) -> None:
        """`slots` batches run at once, whatever their environments. A bad limit in os.environ is a ValueError."""
        self.name = name
        self.slots = slots
        self._token = token
        self._home = home.resolve()
        self._limits = Limits.for_reproducers()
        self._cache = Cache(self._home / "cache", cache_budget() if cache_bytes is None else cache_bytes)
        self._api = Api(api_url, token)
        self._free_slots = Semaphore(slots)
        self._changed = Condition()
        self._turns: set[Event] = set()  # each cancels one call of `work`
        self._stopped = False

    def work(self, environment_id: int) -> None:
        """Runs batches until none is due or the turn is over. Any number of threads may call it."""
        deadline = time.monotonic() + TURN_SECONDS
        try:
            while time.monotonic() < deadline:
                with self._turn() as cancelled:
                    batch = self._api.claim(Claim(runner=self.name, environment=environment_id), cancelled)
                    if batch is None:
                        return
                    with Lease(self._api, batch, cancelled) as lease, suppress(CancelledError):
                        self._run_batch(batch, lease, cancelled)
        except CancelledError:
            pass
        except ApiError as error:
            logger.warning("%s", error)

    def stop(self) -> None:
        """Kills what is running and hands its leases back. The runner takes no work after this."""
        with self._changed:
            self._stopped = True
            for cancelled in self._turns:
                cancelled.set()
            if self._changed.wait_for(lambda: not self._turns, STOP_SECONDS):
                self._api.close()

    @contextmanager
    def _turn(self) -> Iterator[Event]:
        cancelled = Event()
        with self._changed:
            if self._stopped:
                raise CancelledError
            self._turns.add(cancelled)
        try:
            yield cancelled
        finally:
            with self._changed:
                self._turns.remove(cancelled)
                self._changed.notify_all()

    def _run_batch(self, batch: Batch, lease: Lease, cancelled: Event) -> None:
        with _answering(batch.jobs, lease), self._cache.use("reproducers", cancelled) as store:
            paths = fetch_reproducers(batch.jobs, store, self._api, cancelled)
            interpreter = find_interpreter(batch.environment.python)
            inherited = inherited_variables(self._token)
            order = Order(batch.source, batch.environment, interpreter, inherited, self._home, self._cache, cancelled)
            for recipe, jobs in _plan(order, [job for job in batch.jobs if job.id in paths], paths):
                with _answering(jobs, lease), recipe.built(batch.control) as (build, report):
                    lease.add(report)
                    stage = Stage(build, batch.environment, store.folder, self._limits, cancelled)
                    with self._slot(cancelled):
                        run_jobs(stage, jobs, paths, lease.add)
            if len(paths) < len(batch.jobs):
                raise InconclusiveError("The tracker sent no reproducer that fits the digest.")

    @contextmanager
    def _slot(self, cancelled: Event) -> Iterator[None]:
        while not self._free_slots.acquire(timeout=0.05):
            if cancelled.is_set():
                raise CancelledError
        try:
            yield
        finally:
            self._free_slots.release()


def _plan(order: Order, jobs: list[Job], paths: dict[int, Path]) -> list[tuple[Recipe, list[Job]]]:
    """A release is installed with onnx only for the jobs that need it."""
    if order.source.kind == "git":
        return [(GitRecipe(order), jobs)]
    groups: dict[bool, list[Job]] = {}
    for job in jobs:
        if job.kind == ReproducerKind.ONNX:
            needs_onnx = order.environment.backend != "onnxruntime"
        else:
            needs_onnx = job.kind == ReproducerKind.SCRIPT and bool(IMPORTS_ONNX.search(paths[job.id].read_bytes()))
        groups.setdefault(needs_onnx, []).append(job)
    return [(PypiRecipe(order, needs_onnx), group) for needs_onnx, group in groups.items()]


@contextmanager
def _answering(jobs: list[Job], lease: Lease) -> Iterator[None]:
    """If the block fails, the jobs that have no result yet are inconclusive."""
    started = time.monotonic()
    try:
        yield
    except (CancelledError, ApiError):
        raise
    except Exception as error:
        fields = no_evidence(error)
        if isinstance(error, BuildError):
            lease.add(BuildReport(succeeded=False, log=error.log or str(error), seconds=time.monotonic() - started))
            fields["log"] = error.log[-2000:]  # the whole of it is in the report, once
        for job in jobs:
            if job.id not in lease.answered:
                lease.add(make_result(job, fields))
