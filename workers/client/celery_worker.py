"""Celery workers in threads of this process, on the in-memory transport or on Redis."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from threading import Event, Lock, Thread
from typing import Any

from celery.exceptions import WorkerShutdown
from celery.worker.consumer import Consumer

from workers.client.runner import Runner
from workers.protocol import WORK_TASK, queue_name, runner_queue_name
from workers.shared.broker import certificate_problem, describe_failure, make_app

logger = logging.getLogger(__name__)

LISTEN_SECONDS = 0.1  # between two checks of whether to stop
STOP_SECONDS = 5


class WorkerGroup:
    """Each worker has a thread, an app and the solo pool to itself.

    A thread pool would acknowledge a message only when the consumer next wakes, and with a prefetch of one that
    stalls the following message for up to two seconds.
    """

    def __init__(self, runner: Runner, broker_url: str) -> None:
        self._runner = runner
        self._broker_url = broker_url
        self._threads: dict[int, list[Thread]] = {}
        self._lock = Lock()
        self._stopping = Event()
        self._logged: dict[str, Exception] = {}

    def serve(self, environment_id: int) -> None:
        """Starts the environment's workers, unless they run already."""
        with self._lock:
            if environment_id in self._threads or self._stopping.is_set():
                return
            threads = self._threads[environment_id] = []
            for number in range(len(self._runner.pool.slots) + 1):  # one more, to build while the others run
                name = f"allclose-{environment_id}-{number}"
                worker = self._make_worker(environment_id, name)
                threads.append(Thread(target=_run_worker, args=[worker], name=name, daemon=True))
                threads[-1].start()

    def stop(self) -> None:
        """Stops the runner too, since a worker cannot end while its task runs."""
        with self._lock:
            self._stopping.set()
        self._runner.stop()
        deadline = time.monotonic() + STOP_SECONDS
        for threads in self._threads.values():
            for thread in threads:
                thread.join(max(0.0, deadline - time.monotonic()))

    def _make_worker(self, environment_id: int, name: str) -> Any:
        app = make_app(self._broker_url)

        @app.task(name=WORK_TASK, shared=False, lazy=False)
        def work(environment_id: int) -> None:
            self._runner.work(environment_id)

        in_service = partial(self._runner.pool.serves, environment_id)
        return app.WorkController(
            hostname=f"{name}@{self._runner.name}",
            queues=[queue_name(environment_id), runner_queue_name(environment_id, self._runner.name)],
            pool_cls="solo",
            concurrency=1,
            consumer_cls=partial(_Consumer, self._stopping, in_service, self._logged),
            use_eventloop=False,  # there is only one per process
            without_heartbeat=True,
            without_gossip=True,
            without_mingle=True,
        )


def _run_worker(worker: Any) -> None:
    worker.app.set_current()  # for this thread only
    worker.start()
    worker.app.close()


class _Consumer(Consumer):
    """Celery's consumer with a loop of our own, since the public interface of a worker falls short in two ways.

    Its loop notices `stop()` only every two seconds, which each `allclose verify` would wait for. While it waits for
    a broker that is away, only a flag that all workers of the process share can end it.
    """

    def __init__(
        self, stopping: Event, in_service: Callable[[], bool], logged: dict[str, Exception], *args: Any, **kwargs: Any
    ) -> None:
        """`logged` is shared by the group, so that one outage of the broker is logged once for each cause."""
        self._stopping, self._in_service, self._logged = stopping, in_service, logged
        super().__init__(*args, **kwargs)

    def loop(self, consumer: Any, connection: Any, task_consumer: Any, *_: Any) -> None:
        task_consumer.on_message = consumer.create_task_handler()
        consumer.on_ready()
        listening = False
        while not self._stopping.is_set():
            if listening != self._in_service():  # out of service, it leaves the messages to other runners
                listening = not listening
                (task_consumer.consume if listening else task_consumer.cancel)()
            with suppress(TimeoutError):
                connection.drain_events(timeout=LISTEN_SECONDS)
            consumer.perform_pending_operations()
        raise WorkerShutdown(0)

    def ensure_connected(self, conn: Any) -> Any:
        connection = conn.ensure_connection(self._log_outage, interval_max=2, callback=self._end_if_stopping)
        with suppress(KeyError):  # all but the first worker to reconnect find it empty
            self._logged.popitem()
            self._logged.clear()
            logger.info("The broker answers.")
        return connection

    def _log_outage(self, error: Exception, _: float) -> None:
        if self._logged.setdefault(certificate_problem(error), error) is error:
            why = describe_failure(error)
            logger.warning("The broker is out of reach, so no work arrives. Waiting for it. %s", why)

    def _end_if_stopping(self) -> None:
        if self._stopping.is_set():
            raise WorkerShutdown(0)
