"""Listing the revisions of a git branch or a PyPI package, by running git or uv. `merging` joins two commits."""

import atexit
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from subprocess import PIPE, CompletedProcess, Popen
from typing import NamedTuple

_running: set[Popen[bytes]] = set()


class Listed(NamedTuple):
    """A revision as its source lists it."""

    name: str
    dated: datetime | None
    subject: str = ""
    tags: tuple[str, ...] = ()
    is_nightly: bool = False  # these two as in Revision
    withdrawn: bool = False


def run_program(
    command: Sequence[str], variables: Mapping[str, str], seconds: float, stdin: str = "", folder: Path | None = None
) -> CompletedProcess[str]:
    """In a session of its own, where ssh or a keyring finds no terminal to ask on. Raises TimeoutExpired.

    Unlike `subprocess.run`, it also kills what the program has started, such as an ssh that hangs.
    """
    with Popen(
        command, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=variables, cwd=folder, start_new_session=True
    ) as process:
        try:
            _running.add(process)
            output, errors = process.communicate(stdin.encode(), timeout=seconds)
        except BaseException:
            _kill_group(process)
            raise
        finally:
            _running.discard(process)
    return CompletedProcess(
        command, process.returncode, output.decode(errors="replace"), errors.decode(errors="replace")
    )


@atexit.register
def _kill_all() -> None:
    """A server stops without waiting for the threads that poll."""
    for process in _running.copy():
        _kill_group(process)


def _kill_group(process: Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
