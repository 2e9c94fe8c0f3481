"""Watches each Python that a shell command starts. startup/sitecustomize.py makes a `Program` in every one of them.

Their streams are not ours, so they all append their messages to one file.
"""

from __future__ import annotations

import functools
import os
from contextlib import closing, suppress
from os import close, write  # bound now, since tests mock them
from os import open as open_file
from typing import Any, Callable

from .channel import Channel, encode
from .imports import after_import
from .watching import watch


class Program:
    def __init__(self) -> None:
        self._record = os.environ["ALLCLOSE_RECORD"]
        frameworks = Frameworks(self._send)
        frameworks.install()
        self._seeds = watch(self._send, frameworks.add)

    def start_run(self) -> None:
        """Only where this Python is the whole command, so that a fork of it is a whole run."""
        if os.environ.pop("ALLCLOSE_FORKABLE", "") != str(os.getpid()):
            if "ALLCLOSE_PRELOAD" in os.environ:  # it was to be a parent, and nobody waits for this run
                os._exit(1)
            return
        from .forking import fork_for_each_run
        from .preloading import watch_imports

        preloaded = []
        if "ALLCLOSE_PRELOAD" in os.environ:
            with closing(Channel()) as channel:
                preloaded = fork_for_each_run(channel, self._seeds)
            self._record = os.environ["ALLCLOSE_RECORD"]
        watch_imports(self._send, preloaded)

    def _send(self, **message: Any) -> None:
        with suppress(OSError):  # a sandbox may forbid it, and the command then runs unmeasured
            record = open_file(self._record, os.O_WRONLY | os.O_APPEND)
            write(record, encode(message))
            close(record)


class Frameworks:
    """Holds a test's assertions until pytest or unittest has judged the test. It is a pytest plugin too.

    A failed assertion counts only if its test fails, since it may be an expected failure.
    """

    def __init__(self, send: Callable[..., None]) -> None:
        self._send = send
        self._test = ""  # the one that is running
        self._made = 0  # assertions, by that test
        self._held: list[dict[str, Any]] = []

    def install(self) -> None:
        after_import({"_pytest.config": self._join_pytest, "unittest.case": self._join_unittest})

    def add(self, output: dict[str, Any]) -> None:
        if not self._test:
            self._send(assertion=output)
            return
        self._made += 1
        name = f"{output['name']} in {self._test.rpartition('::')[2]}"
        self._held.append({**output, "name": name, "place": f"{self._test} {self._made}"})

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._test, self._made = nodeid, 0

    def pytest_runtest_logreport(self, report: Any) -> None:
        self._release(failed=not (report.passed or report.skipped))

    def pytest_runtest_logfinish(self) -> None:
        self._test = ""

    def _release(self, failed: bool) -> None:
        held, self._held = self._held, []
        self._send(has_tests=True)
        for output in held:
            if output["outcome"] == "pass":
                self._send(assertion=output)
            elif failed:
                self._send(assertion=output)
                break  # what follows may be hypothesis shrinking its example, which no pass would match

    def _join_pytest(self, config: Any) -> None:
        manager = config.PytestPluginManager  # the `pytest` program makes one before it imports pytest itself
        create = manager.__init__

        @functools.wraps(create)
        def create_with_us(plugins: Any) -> None:
            create(plugins)
            plugins.register(self, "allclose")

        manager.__init__ = create_with_us

    def _join_unittest(self, unittest: Any) -> None:
        run = unittest.TestCase.run

        @functools.wraps(run)
        def watched(test: Any, result: Any = None) -> Any:
            if self._test or not hasattr(result, "failures"):  # pytest is running it
                return run(test, result)
            self._test, self._made = test.id(), 0
            before = len(result.failures) + len(result.errors)
            try:
                return run(test, result)
            finally:
                self._release(failed=len(result.failures) + len(result.errors) > before)
                self._test = ""

        unittest.TestCase.run = watched
