"""Tries an environment on this machine with no revision at hand, for `allclose doctor`."""

import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event
from typing import Any

from workers.errors import InconclusiveError
from workers.interpreters import Interpreter
from workers.logs import last_line
from workers.processes import Child
from workers.protocol import Environment
from workers.runs.stage import HARNESS
from workers.variables import inherited_variables, with_settings

LOAD_SECONDS = 60


def is_built_in(backend: str) -> bool:
    """Any other is a module, which may lie in the revision's checkout."""
    return (HARNESS / "backends" / f"{backend}.py").exists()


def load_backend(environment: Environment, interpreter: Interpreter) -> Mapping[str, str]:
    """Starts it on its device as a run would, and gives the versions that it uses."""
    argv: list[str | Path] = [interpreter.path, HARNESS / "launch.py", "onnx", environment.backend, environment.device]
    variables = with_settings(inherited_variables(), environment.variables) | {"ALLCLOSE_DEVICE": environment.device}
    reply: dict[str, Any] = {}
    with TemporaryDirectory() as folder, Child(argv, Path(folder), variables, Event(), talks=True) as harness:
        harness.send(fork=True)
        with suppress(TimeoutError):
            reply = harness.receive(time.monotonic() + LOAD_SECONDS) or {}
    if "ready" not in reply:
        silent = f"The {environment.backend} backend did not start. {last_line(harness.log.text())}"
        raise InconclusiveError(reply.get("unavailable", silent))
    return dict(reply["ready"])
