"""JSON lines between the runner and the harness, on stdin and stdout: the only pipes that every sandbox passes on."""

from __future__ import annotations

import json
import os
from typing import Any

MARK = b"allclose-message "  # tells our lines from whatever a sandbox or a start-up hook prints


def encode(message: dict[str, Any]) -> bytes:
    return json.dumps(message).encode() + b"\n"


class Channel:
    """Takes stdin and stdout for itself. What the code under test prints goes to stderr, the log."""

    def __init__(self) -> None:
        self._requests = os.fdopen(os.dup(0), "rb")
        self._replies = os.dup(1)
        nothing = os.open(os.devnull, os.O_RDONLY)
        os.dup2(nothing, 0)
        os.close(nothing)
        os.dup2(2, 1)

    def receive(self) -> dict[str, Any] | None:
        line = self._requests.readline()
        return json.loads(line) if line else None

    def send(self, **message: Any) -> None:
        data = MARK + encode(message)
        while data:
            data = data[os.write(self._replies, data) :]
