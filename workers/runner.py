"""Claims batches from the tracker, builds their revisions and runs their jobs."""

import compileall
import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from threading import Condition, Event

from workers.api import Api, ApiError
from workers.builds.crossing import Crossing, cross
from workers.builds.git import GitRecipe
from workers.builds.pypi import PypiRecipe
from workers.builds.recipe import Order, Recipe
from workers.cache import Cache
from workers.checkup import Checkup
from workers.confinement.launcher import Launcher, kernel_confinement
from workers.confinement.view import WORKERS
from workers.errors import BuildError, CancelledError, InconclusiveError
from workers.experiments.completion import NoReferenceError, complete
from workers.interpreters import find_interpreter
from workers.lease import Lease
from workers.limits import Limits, build_seconds, cache_budget
from workers.pool import Pool
from workers.protocol import Batch, BuildReport, Claim, Job, Outcome, ReproducerKind, Result
from workers.reproducers import fetch_reproducers
from workers.runs.jobs import no_evidence, run_jobs
from workers.runs.provenance import about_tests
from workers.runs.results import make_result
from workers.runs.stage import set_stage
from workers.slots import Slot

logger = logging.getLogger(__name__)

TURN_SECONDS = 60
STOP_SECONDS = 10
UNMERGED_SHARE = 0.25  # of the cache's budget, and on top of it
IMPORTS_ONNX = re.compile(rb"^\s*(?:from|import)\s(?:[\w., ]*,)?\s*onnx\b", re.MULTILINE)


class Runner:
    def __init__(
        self,
        api_url: str,
        token: str,
        home: Path,
        name: str,
        slots: list[Slot] | None = None,
        cache_bytes: int | None = None,
        leaves_service: bool = False,
    ) -> None:
        """Each slot runs one batch at a time, whatever its environment. Raises SettingError.

        With `leaves_service`, a sick machine leaves its jobs to other runners. Without, they are inconclusive.
        """
        self.name = name
        self.pool = Pool(slots or [Slot()])
        self._leaves_service = leaves_service
        self._home = home.resolve()
        self._limits = Limits.for_reproducers()
        build_seconds()  # refuses a bad setting now, rather than at the first build
        budget = cache_budget() if cache_bytes is None else cache_bytes
        self._cache = Cache(self._home / "cache", budget)
        self._unmerged = Cache(self._home / "unmerged", int(budget * UNMERGED_SHARE))
        compileall.compile_dir(WORKERS, quiet=2)  # confined programs cannot keep its bytecode
        self.api = Api(api_url, token)
        self._changed = Condition()
        self._turns: set[Event] = set()  # each cancels one call of `work`
        self._stopped = Event()

    def work(self, environment_id: int) -> None:
        """Runs batches until none is due or the turn is over. Any number of threads may call it."""
        deadline = time.monotonic() + TURN_SECONDS
        picky = self._leaves_service and bool(kernel_confinement().problem)
        claim = Claim(runner=self.name, environment=environment_id, unconfined_only=picky)
        try:
            while time.monotonic() < deadline and self.pool.serves(environment_id):
                with self._turn() as cancelled:
                    batch = self.api.claim(claim, cancelled)
                    if batch is None:
                        return
                    with Lease(self.api, batch, cancelled) as lease, suppress(CancelledError):
                        self._run_batch(environment_id, batch, lease, cancelled)
                    logger.info("%s", lease.summary())
        except CancelledError:
            pass
        except ApiError as error:
            logger.warning("%s", error)

    def stop(self) -> None:
        """Kills what is running and hands its leases back. The runner takes no work after this."""
        with self._changed:
            self._stopped.set()
            for cancelled in self._turns:
                cancelled.set()
            if self._changed.wait_for(lambda: not self._turns, STOP_SECONDS):
                self.api.close()

    @contextmanager
    def _turn(self) -> Iterator[Event]:
        cancelled = Event()
        with self._changed:
            if self._stopped.is_set():
                raise CancelledError
            self._turns.add(cancelled)
        try:
            yield cancelled
        finally:
            with self._changed:
                self._turns.remove(cancelled)
                self._changed.notify_all()

    def _run_batch(self, environment_id: int, batch: Batch, lease: Lease, cancelled: Event) -> None:
        since = None if batch.max_build_age is None else time.time() - batch.max_build_age
        checkup = Checkup(batch.environment, self._cache, self._stopped)

        def answer(result: Result, slot: Slot | None = None) -> None:
            ailment = checkup.examine(result, slot)
            if ailment and result.outcome != Outcome.INCONCLUSIVE:
                result = result.model_copy(update={"outcome": Outcome.INCONCLUSIVE, "reason": ailment.reason})
            lease.add(result)
            if ailment and self._leaves_service:
                logger.warning("Out of service for %s. %s", batch.environment.name, ailment.reason)
                self.pool.withdraw(environment_id, slot, ailment)
                raise CancelledError  # the other jobs go back to the queue

        with _answering(batch.jobs, lease, answer), self._cache.use("reproducers", cancelled) as store:
            paths = fetch_reproducers(batch.jobs, store, self.api, cancelled)
            launcher = Launcher(batch.environment, find_interpreter(batch.environment.python), self._home, cancelled)
            order = Order(batch.source, launcher, self._unmerged if batch.source.unmerged else self._cache)
            for job in (job for job in batch.jobs if job.id in paths and job.reference):
                answer(self._make_reference(batch, job, paths[job.id], launcher))
            known = [job for job in batch.jobs if job.id in paths and not job.reference]
            crossings = _cross(order, known, paths)
            for recipe, jobs in _plan(order, known, paths, crossings):
                crossing = crossings.get(jobs[0].id)
                mixed = crossing if crossing and crossing.changed else None
                with _answering(jobs, lease, answer, mixed), recipe.built(batch.control, since) as (build, report):
                    if not mixed:  # how that fares says nothing of the revision's own build
                        lease.add(report)
                    with self.pool.take(environment_id, cancelled) as slot:
                        for network in dict.fromkeys(job.network for job in jobs):
                            alike = [job for job in jobs if job.network == network]
                            with set_stage(order, build, store.folder, self._limits, slot, network) as stage:
                                run_jobs(stage, alike, paths, crossings, partial(answer, slot=slot))
            if len(paths) < len(batch.jobs):
                raise InconclusiveError("The tracker sent no reproducer that fits the digest.")

    def _make_reference(self, batch: Batch, job: Job, model: Path, launcher: Launcher) -> Result:
        try:
            bundle, origin = complete(model, launcher)
        except NoReferenceError as error:
            return make_result(job, {"outcome": Outcome.UNSUPPORTED, "reason": str(error)})
        self.api.send_reference(batch.lease, job.id, bundle, origin, launcher.cancelled)
        return Result(job=job.id, outcome=Outcome.PASS)


def _cross(order: Order, jobs: list[Job], paths: dict[int, Path]) -> dict[int, Crossing]:
    """By job. A model brings its own test, and a release has none."""
    commands = {
        job.id: paths[job.id].read_text("utf-8") if job.kind == ReproducerKind.COMMAND else ""
        for job in jobs
        if order.source.kind == "git" and job.kind != ReproducerKind.ONNX
    }
    crossings = cross(order, set(commands.values())) if commands else {}
    return {job: crossings[command] for job, command in commands.items()}


def _plan(
    order: Order, jobs: list[Job], paths: dict[int, Path], crossings: dict[int, Crossing]
) -> list[tuple[Recipe, list[Job]]]:
    """Which build each job needs. A release is installed with onnx only for the jobs that need it."""
    if order.source.kind == "git":
        by_commit: dict[str, list[Job]] = {}
        for job in jobs:
            commit = crossings[job.id].commit if job.id in crossings else order.source.revision
            by_commit.setdefault(commit, []).append(job)
        return [(GitRecipe(order, commit), group) for commit, group in by_commit.items()]
    groups: dict[bool, list[Job]] = {}
    for job in jobs:
        if job.kind == ReproducerKind.ONNX:
            needs_onnx = order.launcher.environment.backend != "onnxruntime"
        else:
            needs_onnx = job.kind == ReproducerKind.SCRIPT and bool(IMPORTS_ONNX.search(paths[job.id].read_bytes()))
        groups.setdefault(needs_onnx, []).append(job)
    return [(PypiRecipe(order, needs_onnx), group) for needs_onnx, group in groups.items()]


@contextmanager
def _answering(
    jobs: list[Job], lease: Lease, answer: Callable[[Result], None], mixed: Crossing | None = None
) -> Iterator[None]:
    """If the block fails, the jobs that have no result yet are inconclusive."""
    started = time.monotonic()
    try:
        yield
    except (CancelledError, ApiError):
        raise
    except Exception as error:
        fields = no_evidence(error)
        if isinstance(error, BuildError) and mixed:  # this code and those tests do not fit together
            fields |= {"outcome": Outcome.UNSUPPORTED, **about_tests(mixed, used=True)}
        elif isinstance(error, BuildError):
            lease.add(BuildReport(succeeded=False, log=error.log or str(error), seconds=time.monotonic() - started))
            fields["log"] = error.log[-2000:]  # the whole of it is in the report, once
        for job in jobs:
            if job.id not in lease.answered:
                answer(make_result(job, fields))
