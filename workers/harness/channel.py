"""What the harness tells the runner, and how: JSON lines, errors and exit statuses.

The lines travel on stdin and stdout, since those are the only pipes that every sandbox passes on.
"""

from __future__ import annotations

import json
import os
from typing import Any

MARK = b"allclose-message "  # tells our lines from whatever a sandbox or a start-up hook prints
SKIP_STATUS = 77  # the convention of automake, ctest and meson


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

    def close(self) -> None:
        self._requests.close()
        os.close(self._replies)


def encode(message: dict[str, Any]) -> bytes:
    return json.dumps(message).encode() + b"\n"


def describe_error(error: BaseException) -> dict[str, str]:
    kind = type(error).__name__
    text = " ".join(str(error)[:2000].split())
    return {"reason": f"{kind}: {text}" if text else kind, "error_type": kind}


def is_skip(error: BaseException) -> bool:
    return any(kind.__name__ in ("SkipTest", "Skipped", "XFailed") for kind in type(error).__mro__)


def wait_for(pid: int) -> int:
    """The exit status, 128+N for signal N."""
    status = os.waitpid(pid, 0)[1]
    return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
