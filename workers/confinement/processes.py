"""Child processes, each under a guard, read without ever blocking past a deadline or a cancellation."""

import json
import marshal
import os
import selectors
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from threading import Event
from typing import Any, Self

from workers.confinement import NAMESPACES, WRITE, guard
from workers.confinement.logs import Log
from workers.harness.channel import MARK, encode
from workers.machine.cache import remove
from workers.machine.limits import NO_LIMITS, Limits
from workers.shared import disk
from workers.shared.errors import CancelledError, InconclusiveError

POLL_SECONDS = 0.05
KILLED = 128 + 9
# The guard is imported, not run as a script, so that Python keeps its bytecode.
START_GUARD = "import sys; sys.path += sys.argv[2:]; from workers.confinement.guard import main; main()"
SCRATCH_PREFIX = "allclose-run-"
# The guard gets no other variables, since a confined program may be able to read them.
FOR_THE_GUARD = ("LD_LIBRARY_PATH", "LANG", "LC_ALL", "LC_CTYPE")


@dataclass(frozen=True)
class Plan:
    """How the guard is to confine a program."""

    method: str  # a module of workers.confinement
    arguments: dict[str, Any]  # for its `confine`
    links_in_home: dict[str, str]


@dataclass(frozen=True)
class Finished:
    status: int | None  # None after a time-out
    output: str


def run_trusted(
    argv: Sequence[str | Path], folder: Path, variables: Mapping[str, str], cancelled: Event, seconds: float
) -> Finished:
    """Unconfined, and so only for the runner's own tools. All else goes through confinement.launcher."""
    return Child(argv, folder, variables, cancelled).finish(seconds)


class Child:
    """A running program. With `has_channel` it exchanges messages on stdin and stdout; all other output is its log."""

    def __init__(
        self,
        argv: Sequence[str | Path],
        folder: Path,
        variables: Mapping[str, str],
        cancelled: Event,
        limits: Limits = NO_LIMITS,
        has_channel: bool = False,
        plan: Plan | None = None,
    ) -> None:
        self.log = Log()
        self.status: int | None = None  # 128+N for signal N
        self.out_of_memory = False
        self.cancelled = cancelled
        self._messages: deque[dict[str, Any]] = deque()
        self._partial = bytearray()
        self._scratch: Path | None = None
        self._has_own_network = plan is not None and plan.method == NAMESPACES and not plan.arguments["network"]
        self._guard, theirs = socket.socketpair()
        for end in (self._guard, theirs):
            end.setblocking(True)  # Celery may leave a default timeout, under which the guard's read would not wait
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", START_GUARD, str(theirs.fileno()), *_import_path()],
                cwd=folder,
                env={name: os.environ[name] for name in FOR_THE_GUARD if name in os.environ},
                stdin=subprocess.PIPE if has_channel else subprocess.DEVNULL,
                stdout=subprocess.PIPE if has_channel else subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C must not reach the program and read as its crash
                bufsize=0,
            )
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._guard, selectors.EVENT_READ)
        for pipe, take in ((self._process.stdout, self._take_messages), (self._process.stderr, self._take_log)):
            if pipe:
                os.set_blocking(pipe.fileno(), False)
                self._selector.register(pipe, selectors.EVENT_READ, take)
        variables = dict(variables)
        confinement = self._with_scratch(plan, variables) if plan else None
        request = (list(map(str, argv)), variables, has_channel, limits.memory_bytes, limits.file_bytes, confinement)
        with suppress(BrokenPipeError):  # `receive` will report that it has ended
            self._guard.sendall(marshal.dumps(request))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def send(self, **message: Any) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # `receive` will report that it has ended
            self._process.stdin.write(encode(message))

    def receive(self, deadline: float) -> dict[str, Any] | None:
        """The next message, or None once the program has ended. Raises TimeoutError at the monotonic deadline."""
        while not self._messages and self.status is None:
            if self.cancelled.is_set():
                raise CancelledError
            self._read(max(0.0, min(POLL_SECONDS, deadline - time.monotonic())))
            if self.status is None and time.monotonic() > deadline:
                raise TimeoutError
        return self._messages.popleft() if self._messages else None

    def finish(self, seconds: float) -> Finished:
        with self, suppress(TimeoutError):
            self.receive(time.monotonic() + seconds)
        return Finished(self.status, self.log.text())

    def process_count(self) -> int:
        """The program and all its descendants. 0 where /proc does not tell."""
        return len(guard.descendants(self._process.pid))

    def holds_ports(self) -> bool:
        """In a network of its own. A connection that has ended still keeps its port for a minute."""
        inside = guard.descendants(self._process.pid)[:1] if self._has_own_network else []
        tables = [guard.access_proc(f"{pid}/net/{kind}") for pid in inside for kind in ("tcp", "tcp6")]
        return any(len(table.splitlines()) > 1 for table in tables)

    def empty_temporary_folder(self) -> None:
        if self._scratch:
            disk.note_if_full(self._scratch)
            for file in list((self._scratch / "tmp").iterdir()):
                remove(file)

    def close(self) -> None:
        self._selector.close()
        self._guard.close()
        with suppress(subprocess.TimeoutExpired):  # a process stuck in a driver cannot be killed
            self._process.wait(10)
        for pipe in (self._process.stdin, self._process.stdout, self._process.stderr):
            if pipe:
                pipe.close()
        if self._scratch:
            disk.note_if_full(self._scratch)
            remove(self._scratch)

    def _with_scratch(self, plan: Plan, variables: dict[str, str]) -> dict[str, Any]:
        """A temporary folder lasts as long as the program. It is the home too, where the program was given none."""
        self._scratch = Path(mkdtemp(prefix=SCRATCH_PREFIX)).resolve()
        (temporary := self._scratch / "tmp").mkdir()
        for name in ("TMPDIR", "HOME"):
            variables.setdefault(name, str(temporary))
        own = {"scratch": str(self._scratch), "rules": plan.arguments["rules"] | {str(temporary): WRITE}}
        return vars(plan) | {"arguments": plan.arguments | own}

    def _read(self, seconds: float) -> None:
        ready = [key for key, _ in self._selector.select(seconds)]
        # The log last, ready or not: what was printed before a message must not end up in the next job's log.
        for key in [key for key in self._selector.get_map().values() if key.data]:
            with suppress(BlockingIOError):
                if data := os.read(key.fd, 1 << 20):  # more than a pipe holds, so this empties it
                    key.data(data)
                else:
                    self._selector.unregister(key.fileobj)
        if any(key.data is None for key in ready):
            ending = self._guard.recv(4096)
            if not ending:
                raise InconclusiveError("The process was stopped from outside.", self.log.text())
            if ending.startswith(guard.NOT_CONFINED):
                why = ending[1:].partition(b"\n")[0].decode(errors="replace")
                raise InconclusiveError(f"The runner could not confine the program: {why}", self.log.text())
            self._selector.unregister(self._guard)
            self._read(0)
            self.out_of_memory = ending == guard.OUT_OF_MEMORY
            self.status = KILLED if self.out_of_memory else int(ending)

    def _take_log(self, data: bytes) -> None:
        self.log.write(data)  # not bound in advance, since callers replace `log` for each job

    def _take_messages(self, data: bytes) -> None:
        self._partial += data
        if b"\n" in data:
            *lines, self._partial = self._partial.split(b"\n")
            for line in lines:
                noise, marked, message = line.partition(MARK)
                if noise:
                    self.log.write(bytes(noise) + b"\n")
                if marked:
                    self._messages.append(json.loads(message))


def _import_path() -> list[str]:
    """Ours, and that of the libraries that confine. The first entry is only where the runner was started."""
    return [str(Path(guard.__file__).parents[2]), *filter(os.path.isabs, sys.path[1:])]
