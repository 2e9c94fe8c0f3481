"""Celery workers in threads of this process, on the in-memory transport or on Redis."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from threading import Event, Lock, Thread
from typing import TYPE_CHECKING, Any

from celery import Celery
from celery.exceptions import WorkerShutdown
from celery.worker.consumer import Consumer

from workers.broker import checked_url, distrust, explain
from workers.protocol import WORK_TASK, queue_name

if TYPE_CHECKING:
    from workers.runner import Runner

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.05
STOP_SECONDS = 5


def make_app(broker_url: str) -> Celery[Any]:
    app: Celery[Any] = Celery("allclose", broker=checked_url(broker_url), set_as_current=False, fixups=[])
    redis = {"visibility_timeout": 24 * 3600, "socket_timeout": 10, "socket_connect_timeout": 5}
    app.conf.update(
        broker_transport_options={"polling_interval": POLL_SECONDS} if broker_url.startswith("memory:") else redis,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        task_acks_late=True,
        task_ignore_result=True,
        worker_cancel_long_running_tasks_on_connection_loss=True,
        worker_enable_prefetch_count_reduction=False,
        worker_enable_remote_control=False,
        worker_prefetch_multiplier=1,
    )
    return app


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
        self._complaints: dict[str, object] = {}

    def serve(self, environment_id: int) -> None:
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

        in_service = staticmethod(lambda: self._runner.pool.serves(environment_id))
        shared = {"stopping": self._stopping, "complaints": self._complaints, "in_service": in_service}
        return app.WorkController(
            hostname=f"{name}@{self._runner.name}",
            queues=[queue_name(environment_id)],
            pool_cls="solo",
            concurrency=1,
            consumer_cls=type("Consumer", (_StoppableConsumer,), shared),
            use_eventloop=False,  # there is only one per process
            without_heartbeat=True,
            without_gossip=True,
            without_mingle=True,
        )


def _run_worker(worker: Any) -> None:
    worker.app.set_current()  # for this thread only
    worker.start()
    worker.app.close()


class _StoppableConsumer(Consumer):
    """Celery's own stop signals are shared by the whole process, and its loop looks at them every two seconds."""

    stopping: Event
    complaints: dict[str, object]  # made while the broker is away, so that only one worker makes each, once
    in_service: Callable[[], bool]

    def loop(self, consumer: Any, connection: Any, task_consumer: Any, *_: Any) -> None:
        task_consumer.on_message = consumer.create_task_handler()
        consumer.on_ready()
        listening = False
        while not self.stopping.is_set():
            if listening != self.in_service():  # out of service, it leaves the messages to other runners
                listening = not listening
                (task_consumer.consume if listening else task_consumer.cancel)()
            with suppress(TimeoutError):
                connection.drain_events(timeout=2 * POLL_SECONDS)
            consumer.perform_pending_operations()
        raise WorkerShutdown(0)

    def ensure_connected(self, conn: Any) -> Any:
        def complain(error: Exception, _: float) -> None:
            if self.complaints.setdefault(distrust(error), error) is error:
                logger.warning("The broker is out of reach, so no work arrives. Waiting for it. %s", explain(error))

        connection = conn.ensure_connection(complain, interval_max=2, callback=self._end_if_stopping)
        with suppress(KeyError):
            self.complaints.popitem()
            self.complaints.clear()
            logger.info("The broker answers.")
        return connection

    def _end_if_stopping(self) -> None:
        if self.stopping.is_set():
            raise WorkerShutdown(0)
