"""Watches each Python that a command starts. Their streams are not ours, so they all append to one file."""

from __future__ import annotations

import os
from contextlib import suppress
from os import close, write  # bound now, since tests mock them
from os import open as open_file
from typing import Any

from .channel import encode
from .frameworks import Frameworks
from .watching import watch


def main() -> None:
    path = os.environ["ALLCLOSE_RECORD"]

    def send(**message: Any) -> None:
        with suppress(OSError):  # a sandbox may forbid it, and the command then runs unmeasured
            record = open_file(path, os.O_WRONLY | os.O_APPEND)
            write(record, encode(message))
            close(record)

    frameworks = Frameworks(send)
    frameworks.install()
    watch(send, frameworks.add)
