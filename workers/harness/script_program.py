"""Runs a Python script as __main__, seeded, and tells the runner of each assertion and then of the verdict."""

from __future__ import annotations

import os
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from .channel import SKIP_STATUS, Channel, describe_error, is_skip
from .folder import enter_own_folder
from .forking import fork_for_each_run
from .imports import import_from_checkout
from .preloading import watch_imports
from .verdict.judging import Judge
from .verdict.probes import Probes
from .watching import watch


def main(path: str = "") -> None:
    """Without a path it is a parent, and the runner names the script of each fork."""
    channel = Channel()
    import_from_checkout()
    probes = Probes()

    def report(output: dict[str, Any]) -> None:
        probes.note_assertion(output)
        channel.send(assertion=output)

    def judge(ending: BaseException | None = None) -> None:
        if os.getpid() == process:  # a fork of the script has seen only a part
            with suppress(Exception):  # with no verdict, there is no pass
                channel.send(verdict=Judge(probes, path, ending).verdict(lambda: channel.send(comparing=True)))

    probes.on_leaving = judge
    seeds = watch(channel.send, report)
    probes.sessions.install()
    # Libraries keep these as they are imported, as multiprocessing does the module, so a parent must have them too.
    script = sys.modules["__main__"] = ModuleType("__main__")
    del sys.argv[1:]
    preloaded = [] if path else fork_for_each_run(channel, seeds)
    path, process = path or os.environ.pop("ALLCLOSE_SCRIPT"), os.getpid()
    enter_own_folder()
    _watch_threads(channel)
    _watch_files(channel)
    source = Path(path).read_bytes()
    script.__file__ = sys.argv[0] = path
    channel.send(started=True)
    try:
        code = probes.compile(source, path)
        if os.environ.pop("ALLCLOSE_FORKABLE", "") and os.getsid(0) == process:  # or a wrapper is waiting for it
            watch_imports(channel.send, preloaded)
        exec(code, vars(script))
    except SystemExit as ending:
        judge(ending)
        raise
    except BaseException as error:
        _print_without_our_frames(error)
        channel.send(exception=describe_error(error))
        judge(error)
        sys.exit(SKIP_STATUS if is_skip(error) else 1)
    judge()


def _watch_files(channel: Channel) -> None:
    """Tells which files of the revision it opens: if none is a test's, there is no test to hold still."""
    folders, told = (os.environ["ALLCLOSE_CHECKOUT"], os.environ["ALLCLOSE_PREFIX"]), set()

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], (str, bytes, os.PathLike)):
            path = os.fsdecode(arguments[0])
            if path not in told and (path.startswith(folders) or not path.startswith("/")):
                told.add(path)
                channel.send(opened=path)

    sys.addaudithook(audit)


def _watch_threads(channel: Channel) -> None:
    """An exception that ends a thread leaves the exit status at 0."""
    print_it = threading.excepthook

    def report(failure: Any) -> None:
        if failure.exc_type is not SystemExit:
            channel.send(exception=describe_error(failure.exc_value))
        print_it(failure)

    threading.excepthook = report


def _print_without_our_frames(error: BaseException) -> None:
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if Path(__file__).parent not in Path(frame.filename).parents]
    os.write(2, "".join(report.format()).encode(errors="backslashreplace"))
