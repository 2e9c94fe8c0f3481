"""Tells the tracker that a runner is alive and what it offers, and learns the ids of its environments."""

import logging
from collections.abc import Callable, Iterable
from threading import Event, Thread
from typing import Self

from workers.api import ApiError, RefusedError
from workers.confinement.launcher import kernel_confinement
from workers.protocol import HEARTBEAT_SECONDS, Heartbeat
from workers.runner import Runner

logger = logging.getLogger(__name__)

RETRY_SECONDS = 1


class Heartbeats:
    """`beat` sends them from the caller's thread. As a context manager it sends them from one of its own."""

    def __init__(self, runner: Runner, serve: Callable[[int], None] = lambda _: None) -> None:
        """`serve` is called with each environment's id, after every heartbeat."""
        self._runner = runner
        self._serve = serve
        self._environments: list[str] = []
        self._ready = False
        self._problem = ""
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
            runner=self._runner.name,
            environments=self._environments,
            slots=len(pool.slots),
            devices=[slot.gpu for slot in pool.slots if slot.gpu],
            out_of_service=pool.out_of_service(),
            confinement=kernel_confinement(),
        )
        try:
            assignment = self._runner.api.heartbeat(heartbeat)
        except RefusedError:
            raise
        except ApiError as error:
            if not self._problem:
                logger.info("%s. Waiting for it.", str(error).rstrip("."))
            self._problem, self._ready = str(error), False
        else:
            for environment_id in assignment.environments.values():
                self._serve(environment_id)
            if not self._ready:
                logger.info("Serving %s.", ", ".join(self._environments))
            self._problem, self._ready = "", True
        if not self._ended.is_set():
            pool.changed.wait(HEARTBEAT_SECONDS if self._ready else RETRY_SECONDS)

    def _beat_whatever_happens(self) -> None:
        self._runner.pool.changed.wait()  # for the first offer
        while not self._ended.is_set():
            try:
                self.beat()
            except RefusedError as error:  # such as an environment retired a moment ago
                logger.info("%s", error)
                self._ended.wait(RETRY_SECONDS)
