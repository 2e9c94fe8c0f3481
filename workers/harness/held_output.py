"""Keeps what this process prints out of the log for a while, so that it is not taken for an earlier run's output."""

from __future__ import annotations

import os
import shutil
import tempfile
from contextlib import contextmanager
from typing import Iterator

OUTPUTS = (1, 2)  # `Channel` has joined both to the log


class HeldOutput:
    """It moves the descriptors, since a backend prints from native code."""

    def __init__(self) -> None:
        self._log = os.fdopen(os.dup(2), "wb")
        try:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - it lasts as long as the process
        except OSError:  # an environment's own sandbox may give it nowhere to write
            self.is_possible = False
        else:
            self.is_possible = True

    @contextmanager
    def holding(self) -> Iterator[None]:
        self._file.seek(0)
        self._file.truncate()
        _print_to(self._file.fileno())
        try:
            yield
        finally:
            _print_to(self._log.fileno())

    def release(self) -> None:
        self._file.seek(0)
        shutil.copyfileobj(self._file, self._log)
        self._log.flush()


def _print_to(descriptor: int) -> None:
    for output in OUTPUTS:
        os.dup2(descriptor, output)
