"""A runner on a machine of its own, as `allclose runner` starts it."""

import logging
from contextlib import suppress
from threading import Event, Thread

from workers.broker import check_before_starting
from workers.celery_worker import WorkerGroup
from workers.errors import CancelledError
from workers.heartbeats import Heartbeats
from workers.runner import Runner

logger = logging.getLogger(__name__)

PROBE_AGAIN_SECONDS = 10


def serve(runner: Runner, broker_url: str, environments: list[str]) -> None:
    """Ends only by an exception: KeyboardInterrupt, SettingError or RefusedError. Unfinished jobs go back."""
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
    """Not in the heartbeat's thread, since a probe of a sick GPU may hang for longer than a heartbeat can wait."""
    with suppress(CancelledError):
        while not stopped.wait(PROBE_AGAIN_SECONDS):
            runner.pool.probe_again()
