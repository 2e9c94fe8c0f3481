"""A parent: a Python that starts as a run would, imports the run's libraries, and then forks for each run."""

from __future__ import annotations

import gc
import json
import os
import sys
import time
from contextlib import contextmanager, suppress
from importlib import import_module, invalidate_caches
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import BinaryIO, Iterator

from .channel import Channel, wait_for
from .imports import on_finding
from .own_code import is_revisions
from .preloading import Import, Preloaded, is_library, is_under_test, sources_of
from .seeds import Seeds

PR_SET_DUMPABLE = 4


def fork_for_each_run(channel: Channel, seeds: Seeds) -> list[Preloaded]:
    """Returns only in a fork, which then runs and ends as any interpreter does."""
    folder, preloaded = Path.cwd(), []
    for each in _preload([Import(*each) for each in json.loads(os.environ.pop("ALLCLOSE_PRELOAD"))], seeds):
        preloaded.append(each)
        channel.send(imports=[done.made for done in preloaded])
    gc.freeze()  # or each fork would copy all these objects, and take half a second to free them
    _let_others_look(False)
    temporary_files = None
    for request in iter(channel.receive, None):
        if temporary_files not in (None, temporary_files := _temporary_files()):
            break
        channel.send(forked=request["token"])
        if (run := os.fork()) == 0:
            _let_others_look(True)
            os.setsid()
            os.chdir(folder)  # the runner may have had to make it again
            os.environ.update(request["variables"])
            invalidate_caches()
            seeds.restart()
            return preloaded
        channel.send(exited=wait_for(run))
    os._exit(0)


def _preload(imports: list[Import], seeds: Seeds) -> Iterator[Preloaded]:
    """Ends the process at the first import that no fork could inherit."""
    sought: set[str] = set()
    libraries: set[str] = set()
    is_on, shared = True, _shared_by_forks()

    def note_search(name: str) -> bool:
        sought.add(name)
        return is_on

    def note_find(spec: ModuleSpec) -> None:
        if is_under_test(spec):
            os._exit(1)
        if is_library(spec):
            libraries.add(spec.name)

    if any(is_revisions(getattr(module, "__file__", None) or "/") for module in list(sys.modules.values())):
        os._exit(1)  # by way of sitecustomize or a .pth file
    on_finding(note_search, note_find)
    for wanted in imports:
        sought.clear()
        known, started = set(sys.modules), time.perf_counter()
        seeds.restart()
        with _diverting_output() as diverted:
            import_module(wanted.name)
            diverted.seek(0)
            output = diverted.read()
        made = wanted._replace(seconds=time.perf_counter() - started)
        _hash_triton()
        # Forks would lack a thread. Numbers drawn here follow no run's seed.
        if seeds.were_drawn_from() or _shared_by_forks() != shared or _has_threads():
            os._exit(1)
        modules = {name: module for name, module in sys.modules.items() if name in libraries and name not in known}
        yield Preloaded(made, modules, sources_of([name for name in sought if "." not in name]), output)
    is_on = False


@contextmanager
def _diverting_output() -> Iterator[BinaryIO]:
    """Not by `tempfile`, which would remember its folder although a run may choose another."""
    log, path = os.dup(2), Path(os.environ.get("TMPDIR", "/tmp"), os.urandom(16).hex())
    with path.open("x+b", buffering=0) as file:
        path.unlink()
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
        try:
            yield file
        finally:
            for stream in (1, 2):
                os.dup2(log, stream)
            os.close(log)


def _hash_triton() -> None:
    """Triton hashes its own files, hundreds of megabytes, before it first looks in its cache."""
    for module in ("triton.runtime.cache", "triton.compiler.compiler"):  # the latter before 3.5
        with suppress(KeyError, AttributeError):
            sys.modules[module].triton_key()


def _shared_by_forks() -> set[str]:
    """Open devices, files, pipes and sockets, and shared memory, such as a lock of multiprocessing."""
    files = {os.readlink(file) for file in Path("/proc/self/fd").iterdir() if file.is_symlink()}
    memory = {line for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines() if " rw-s " in line}
    return (files - {"/dev/urandom", "/dev/null"}) | memory


def _has_threads() -> bool:
    """Pools that are ready for forks, such as OpenBLAS's, stop their threads before one."""
    for _ in range(3):
        if len(list(Path("/proc/self/task").iterdir())) == 1:
            return False
        wait_for(os.fork() or os._exit(0))
    return True


def _temporary_files() -> list[Path]:
    """Where one run could leave something for the next."""
    folders = ("/tmp", "/dev/shm", os.environ.get("TMPDIR", "/tmp"))
    files: list[Path] = []
    for folder in folders:
        with suppress(OSError):
            files += sorted(Path(folder).iterdir())
    return files


def _let_others_look(allowed: bool) -> None:
    """Otherwise a run could write to its parent's memory, and so to the runs after it."""
    import_module("ctypes").CDLL(None).prctl(PR_SET_DUMPABLE, int(allowed), 0, 0, 0)
