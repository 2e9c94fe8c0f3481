"""Keeps a runner in service: heartbeats tell the tracker what it offers, and bring back the ids of its environments."""

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from threading import Event, Thread
from typing import Self

from workers.builds.git import cached_builds
from workers.client.api import ApiError, RefusedError
from workers.client.celery_worker import WorkerGroup
from workers.client.runner import Runner
from workers.confinement.launcher import kernel_confinement
from workers.protocol import HEARTBEAT_SECONDS, Heartbeat
from workers.shared.broker import check_before_starting
from workers.shared.errors import CancelledError

logger = logging.getLogger(__name__)

PROBE_AGAIN_SECONDS = 10
RETRY_SECONDS = 1


def serve(runner: Runner, broker_url: str, environments: list[str]) -> None:
    """The main loop of `allclose runner`.

    It ends only by KeyboardInterrupt, SettingError or RefusedError. Unfinished jobs then go back to the queue.
    """
    check_before_starting(broker_url)
    gpus = [slot.gpu for slot in runner.pool.slots if slot.gpu]
    logger.info("Runner %s: slots %d, GPUs %s.", runner.name, len(runner.pool.slots), ", ".join(gpus) or "not pinned")
    workers, stopped = WorkerGroup(runner, broker_url), Event()
    heartbeats = Heartbeats(runner, workers.serve)
    heartbeats.offer(environments)
    Thread(target=_keep_probing, args=[runner, stopped], name="allclose-probes", daemon=True).start()
    try:
        while True:
            heartbeats.beat()
    finally:
        stopped.set()
        workers.stop()


def _keep_probing(runner: Runner, stopped: Event) -> None:
    """Not in the heartbeat's thread, since a probe of a faulty GPU may hang for longer than a heartbeat can wait."""
    with suppress(CancelledError):
        while not stopped.wait(PROBE_AGAIN_SECONDS):
            runner.pool.probe_again()


class Heartbeats:
    """`beat` sends one from the caller's thread. As a context manager, it sends them from a thread of its own."""

    def __init__(self, runner: Runner, serve: Callable[[int], None] = lambda _: None) -> None:
        """`serve` is called with each environment's id, after every heartbeat."""
        self._runner = runner
        self._serve = serve
        self._environments: list[str] = []
        self._assigned: dict[str, int] = {}
        self._answered: bool | None = None  # whether the tracker answered the last one; None before the first
        self._ended = Event()

    def __enter__(self) -> Self:
        self._thread = Thread(target=self._beat_whatever_happens, name="allclose-heartbeats", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._runner.pool.changed.set()
        self._thread.join(RETRY_SECONDS)

    def offer(self, environments: Iterable[str]) -> None:
        """Each is PROJECT/ENVIRONMENT. A change is sent at once."""
        if (offered := sorted(set(environments))) != self._environments:
            self._environments = offered
            self._runner.pool.changed.set()

    def beat(self) -> None:
        """Sends one, and waits until the next is due. Raises RefusedError if the token or an environment is unknown."""
        pool = self._runner.pool
        pool.changed.clear()
        heartbeat = Heartbeat(
            installs_packages=True,
            sets_build_variables=True,
            runs_whole_models=True,
            installs_nightlies=True,
            builds_merges=True,
            runner=self._runner.name,
            environments=self._environments,
            assigned=self._assigned,
            slots=len(pool.slots),
            devices=[slot.gpu for slot in pool.slots if slot.gpu],
            out_of_service=pool.out_of_service(),
            confinement=kernel_confinement(),
            builds=cached_builds(self._runner.cache, self._runner.unmerged_cache),
        )
        try:
            assignment = self._runner.api.heartbeat(heartbeat)
        except RefusedError:
            raise
        except ApiError as error:
            if self._answered is not False:
                logger.info("%s. Waiting for it.", str(error).rstrip("."))
            self._answered = False
        else:
            self._assigned = self._assigned | assignment.environments
            for environment_id in assignment.environments.values():
                self._serve(environment_id)
            if not self._answered:
                logger.info("Serving %s.", ", ".join(self._environments))
            self._answered = True
        if not self._ended.is_set():
            pool.changed.wait(HEARTBEAT_SECONDS if self._answered else RETRY_SECONDS)

    def _beat_whatever_happens(self) -> None:
        self._runner.pool.changed.wait()  # for the first offer
        while not self._ended.is_set():
            try:
                self.beat()
            except RefusedError as error:  # such as an environment retired a moment ago
                logger.info("%s", error)
                self._ended.wait(RETRY_SECONDS)
