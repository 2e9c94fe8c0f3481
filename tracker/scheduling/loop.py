import logging
import threading
from collections.abc import Callable

from django.db import InterfaceError, OperationalError, connection

log = logging.getLogger(__name__)

SECONDS_AFTER_FAULT = 2.0


class Loop(threading.Thread):
    """Calls a function again and again in a thread of its own, and outlives its faults."""

    def __init__(self, name: str, step: Callable[[], object], seconds: float, wake: threading.Event | None = None):
        super().__init__(name=name, daemon=True)
        self._step, self._seconds = step, seconds
        self._wake = wake or threading.Event()
        self._stopping = threading.Event()

    def run(self) -> None:
        while not self._stopping.is_set():
            self._wake.clear()
            try:
                self._step()
            except Exception as error:
                outage = isinstance(error, OperationalError | InterfaceError)
                cause = str(error).partition("\n")[0]
                log.error("The %s failed, and will try again: %s", self.name, cause, exc_info=not outage)
                connection.close()
                self._stopping.wait(SECONDS_AFTER_FAULT)
            self._wake.wait(self._seconds)
        connection.close()

    def stop(self) -> None:
        self._stopping.set()
        self._wake.set()
        # A step that waits on the network holds no transaction, and need not be waited for.
        self.join(timeout=3)
