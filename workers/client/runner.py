"""A runner claims batches from the tracker, and holds what they share: the slots, the caches and the limits."""

import compileall
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Condition, Event

from workers.client.api import Api, ApiError
from workers.client.batch import BatchRun
from workers.client.pool import Pool
from workers.confinement.launcher import kernel_confinement
from workers.confinement.view import WORKERS
from workers.execution.parents import Parents
from workers.machine.cache import Cache
from workers.machine.limits import Limits, build_seconds, cache_budget
from workers.machine.slots import Slot
from workers.protocol import Batch, Claim
from workers.shared.errors import CancelledError

logger = logging.getLogger(__name__)

WORK_SECONDS = 60  # after this long, one Celery message starts no further batch
STOP_SECONDS = 10
UNMERGED_SHARE = 0.25  # of the cache's budget, and on top of it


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

        With `leaves_service`, a faulty machine leaves its jobs to other runners. Without it, they are inconclusive.
        """
        self.name = name
        self.pool = Pool(slots or [Slot()])
        self.parents = Parents(len(self.pool.slots))
        self.leaves_service = leaves_service
        self.home = home.resolve()
        self.limits = Limits.for_reproducers()
        build_seconds()  # refuses a bad setting now, rather than at the first build
        budget = cache_budget() if cache_bytes is None else cache_bytes
        self.cache = Cache(self.home / "cache", budget)
        self.unmerged_cache = Cache(self.home / "unmerged", int(budget * UNMERGED_SHARE))
        compileall.compile_dir(WORKERS, quiet=2)  # confined programs cannot write its bytecode
        self.api = Api(api_url, token)
        self.stopped = Event()
        self._cancellations: set[Event] = set()  # one for each batch that is being claimed or run
        self._changed = Condition()
        self._cut_off: set[str] = set()  # leases lost in an outage, until the tracker has heard of them

    def work(self, environment_id: int) -> None:
        """Runs batches until none is due or WORK_SECONDS are over. Any number of threads may call it."""
        deadline = time.monotonic() + WORK_SECONDS
        try:
            while time.monotonic() < deadline and self.pool.serves(environment_id):
                with self._cancellable() as cancelled:
                    batch = self._claim(environment_id, cancelled)
                    if batch is None:
                        return
                    run = BatchRun(self, environment_id, batch, cancelled)
                    try:
                        run.run()
                    finally:
                        if run.lease.cut_off:
                            self._cut_off.add(batch.lease)
                    logger.info("%s", run.lease.summary())
        except CancelledError:
            pass
        except ApiError as error:
            logger.warning("%s", error)

    def stop(self) -> None:
        """Kills what is running and hands its leases back. The runner takes no work after this."""
        with self._changed:
            self.stopped.set()
            for cancelled in self._cancellations:
                cancelled.set()
            if self._changed.wait_for(lambda: not self._cancellations, STOP_SECONDS):
                self.api.close()
        self.parents.close()

    @contextmanager
    def _cancellable(self) -> Iterator[Event]:
        """Gives an event that `stop` sets. `stop` then waits for the block to end."""
        cancelled = Event()
        with self._changed:
            if self.stopped.is_set():
                raise CancelledError
            self._cancellations.add(cancelled)
        try:
            yield cancelled
        finally:
            with self._changed:
                self._cancellations.remove(cancelled)
                self._changed.notify_all()

    def _claim(self, environment_id: int, cancelled: Event) -> Batch | None:
        claim = Claim(runner=self.name, environment=environment_id, cut_off=list(self._cut_off))
        claim.installs_packages = claim.sets_build_variables = claim.runs_whole_models = claim.builds_merges = True
        claim.installs_nightlies = True
        claim.unconfined_only = self.leaves_service and bool(kernel_confinement().problem)
        batch = self.api.claim(claim, cancelled)
        self._cut_off.difference_update(claim.cut_off)
        return batch
