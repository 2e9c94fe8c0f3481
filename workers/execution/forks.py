"""Starts a script or a command as a fork where that is safe and pays, and otherwise in a new interpreter.

Each run reports which libraries it imported before its own code did anything. The next one is forked from a parent that
has imported those. A parent starts exactly as the run would, in the same confinement, so it serves only one build.
"""

import math
import re
import shlex
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from json import dumps
from pathlib import Path

from workers.confinement.processes import Child
from workers.execution import Fields
from workers.execution.attachments import folder_variables, stored_files
from workers.execution.lessons import Lesson, Lessons
from workers.execution.parents import Fork, Parent, ParentGoneError, Parents
from workers.execution.workspace import Workspace, job_variables
from workers.harness.preloading import Import
from workers.machine.cache import key
from workers.protocol import Job, ReproducerKind

Start = Callable[[dict[str, str]], Child | Fork]  # takes more variables for the run

RUNS_AHEAD = 12  # expected of a case that is being repeated on one build, since a streak comes in small batches
PYTHON_ALONE = re.compile(r"(cd \S+ && )?((?!PATH=)\w+=\S* )*(pytest(?= |$)|python3?( -[uB])*( -m| [^- ]))[^;&|<>()]*")
DIFFERS_EACH_TIME = re.compile(r"[`\n]|\$[($]|RANDOM|ALLCLOSE_(SEED|RECORD)")


class Starter:
    """For the scripts and commands that one batch has in one workspace."""

    def __init__(
        self, workspace: Workspace, parents: Parents, lessons: Lessons, jobs: Iterable[Job], paths: Mapping[int, Path]
    ) -> None:
        self._workspace = workspace
        self._parents = parents
        self._lessons = lessons
        self._paths = paths
        self._to_come = Counter(job.reproducer for job in jobs)

    def run(self, job: Job, run: Callable[[Start], Fields]) -> Fields:
        """`run` may be called twice. A fork that could not follow its parent has done nothing but import."""
        started, path, failed_at = time.monotonic(), self._paths[job.id], None
        lesson = self._lessons.read(job, path)
        wanted = lesson.worth_preloading() if self._may_fork(job) else []
        if is_fork := bool(wanted) and not lesson.here.needs_check():
            fields = self._run_fork(job, run, wanted, lesson)
            if len(fields["imports"]) < len(wanted):
                is_fork, failed_at = False, wanted[: len(fields["imports"]) + 1]
        if not is_fork:
            are_forks_next = wanted and not failed_at and job.fresh
            with self._parent_for(job, wanted, lesson) if are_forks_next else nullcontext():
                started, fields = time.monotonic(), run(partial(self._start_new, job))
        self._to_come[job.reproducer] -= 1
        self._lessons.learn(job, path, fields, time.monotonic() - started, is_fork, failed_at)
        del fields["imports"]
        return fields

    def _may_fork(self, job: Job) -> bool:
        """An environment's own sandbox may hold a device or keep a run's files, so it starts anew for each run."""
        if sys.platform != "linux" or self._workspace.launcher.sandbox_command:
            return False
        return job.kind == ReproducerKind.SCRIPT or is_python_alone(self._paths[job.id].read_text("utf-8"))

    def _start_new(self, job: Job, more: dict[str, str]) -> Child:
        workspace, path = self._workspace, self._paths[job.id]
        more = more | ({"ALLCLOSE_FORKABLE": "yes"} if self._may_fork(job) else {})
        if job.kind == ReproducerKind.SCRIPT:
            files, more = [path, *stored_files(path).values()], more | folder_variables(path)
            child = workspace.start_harness("script", str(path), reproducers=files, job=job, more=more)
        else:
            child = workspace.start_command(path.read_text("utf-8"), job, more)
        child.log = workspace.new_log(job)
        return child

    def _run_fork(self, job: Job, run: Callable[[Start], Fields], wanted: list[Import], lesson: Lesson) -> Fields:
        """Only `imports` are given if no parent gets through them."""
        while True:
            with self._parent_for(job, wanted, lesson) as parent:
                if not parent.wait_for_imports(len(wanted), self._workspace.cancelled):
                    parent.close()
                    return {"imports": parent.imports[: len(wanted) - 1]}
                try:
                    fields = run(partial(self._start_fork, job, parent, wanted))
                except ParentGoneError:
                    if not parent.served:  # the next would do no better
                        return {"imports": []}
                else:
                    parent.served[job.reproducer] += 1
                    return fields

    @contextmanager
    def _parent_for(self, job: Job, wanted: list[Import], lesson: Lesson) -> Iterator[Parent]:
        """Starts those for the case's later runs too, so that they import while this one has the device."""
        share, is_repeated = 1 if job.flaky else lesson.runs_per_parent(), job.fresh and lesson.here.all()
        expected = max(self._to_come[job.reproducer], RUNS_AHEAD if is_repeated else 1)
        name = self._key(job, wanted)
        parents = self._parents.take(name)
        try:
            for parent in parents:
                if parent.served[job.reproducer] >= share or not parent.is_usable():
                    parent.close()
            parents = [parent for parent in parents if not parent.is_closed]
            unserved = expected - sum(share - each.served[job.reproducer] for each in parents)
            for _ in range(min(math.ceil(unserved / share), self._parents.side_by_side - len(parents))):
                parents.append(Parent(name, self._workspace.reproducers, partial(self._start_parent, job, wanted)))
            yield parents[0]
        finally:
            for parent in parents:
                self._parents.keep(parent)

    def _key(self, job: Job, wanted: list[Import]) -> str:
        """Scripts are named to each fork, so they can share a parent. A command's parent is its own Python."""
        command = job.reproducer if job.kind == ReproducerKind.COMMAND else ""
        return key(self._workspace.identity(job), command, dumps([each[:2] for each in wanted]))

    def _start_parent(self, job: Job, wanted: list[Import], folder: Path) -> Child:
        more = {"ALLCLOSE_FORKABLE": "yes", "ALLCLOSE_PRELOAD": dumps(wanted)}
        if job.kind == ReproducerKind.SCRIPT:
            return self._workspace.start_harness("script", reproducers=[folder], job=job, more=more)
        line = self._paths[job.id].read_text("utf-8")
        return self._workspace.start_command(line, job, more | {"ALLCLOSE_RECORD": ""}, has_channel=True)

    def _start_fork(self, job: Job, parent: Parent, wanted: list[Import], more: dict[str, str]) -> Fork:
        more = more | job_variables(job)
        if job.kind == ReproducerKind.SCRIPT:
            path = self._paths[job.id]
            for file in filter(Path.exists, stored_files(path).values()):
                parent.show(file)
            more |= {"ALLCLOSE_SCRIPT": str(shown := parent.show(path)), **folder_variables(shown)}
        # The lower figure, since a cold disk or a busy machine must not turn into time-outs.
        saved = min(sum(Import(*each).seconds for each in imports) for imports in (wanted, parent.imports))
        return parent.fork(more, self._workspace.new_log(job), saved)


def is_python_alone(line: str) -> bool:
    """Whether the shell only starts one Python, which the harness can watch, and does so alike for each run."""
    words = shlex.shlex(line, posix=True, punctuation_chars=True)
    words.whitespace_split, words.commenters = True, ""
    with suppress(ValueError):
        plain = " ".join(word if set(word) <= set(";&|<>()") else re.sub(r"[\s;&|<>()]", "_", word) for word in words)
        return bool(PYTHON_ALONE.fullmatch(plain)) and not DIFFERS_EACH_TIME.search(line.strip())
    return False
