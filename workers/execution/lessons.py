"""What earlier runs of a reproducer have shown about forking it, on any revision. No program can reach these files.

A wrong list of imports only costs time, since each fork checks that it imports what its parent did. No check covers all
that a library may notice, so forks must also end as new interpreters do on the same build.
"""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from uuid import uuid4

from pydantic import BaseModel, Field, ValidationError

from workers.builds.recipe import BuildRequest
from workers.execution import Fields
from workers.execution.attachments import source_of
from workers.execution.workspace import Workspace
from workers.harness.preloading import Import
from workers.machine.cache import key
from workers.protocol import Job, Outcome, ReproducerKind

# Imports are worth a parent if they take this long, and this much of a run.
LEAST_SECONDS, LEAST_SHARE = 0.2, 0.25
REFUSAL_SECONDS = 3600
# Forks share their parent's hash seed and address layout, which nothing can change later. So a streak has many parents.
RUNS_PER_PARENT = 4
MOST_BUILDS = 100
IMPORT_LINES = re.compile(r"^(?:import|from) .*", re.MULTILINE)


class Endings(BaseModel):
    """The ways in which runs on one build have ended. Each begins with the outcome."""

    new: set[str] = set()
    forked: set[str] = set()

    def all(self) -> set[str]:
        return self.new | self.forked

    def needs_check(self) -> bool:
        return bool(self.forked) and not self.new


class Lesson(BaseModel):
    imports: list[Import] = Field(default=[], max_length=1000)
    seconds: float = 0.0  # of the last run
    refused: str = ""  # an import that no parent got through, or that no fork could take over
    refused_at: float = 0.0
    endings: dict[str, Endings] = {}  # by build and tolerance, the current one last

    @property
    def here(self) -> Endings:
        return next(reversed(self.endings.values()))

    def runs_per_parent(self) -> int:
        """A rate of failure is measured where a case fails, and is only right if those runs are independent."""
        is_flaky = any(len(each.new) > 1 for each in self.endings.values())
        has_failed = not all(ending.startswith(Outcome.PASS) for ending in self.here.all())
        return 1 if is_flaky or has_failed else RUNS_PER_PARENT

    def worth_preloading(self) -> list[Import]:
        """Nothing, while a fork has ended in a way that the new interpreters on its build have not."""
        if any(each.new and each.forked - each.new for each in self.endings.values()):
            return []
        refused = self.refused if time.time() < self.refused_at + REFUSAL_SECONDS else ""
        imports = list(takewhile(lambda each: each.name != refused, self.imports))
        is_worth = sum(each.seconds for each in imports) >= max(LEAST_SECONDS, LEAST_SHARE * self.seconds)
        return imports if is_worth else []


class Lessons:
    def __init__(self, folder: Path, build: str) -> None:
        self._folder = folder
        self._build = build

    def read(self, job: Job, path: Path) -> Lesson:
        """A script that has never run goes by the last one with the same import lines."""
        lesson = Lesson()
        for file in reversed(self._files(job, path)):
            with suppress(OSError, ValidationError):
                lesson = Lesson.model_validate_json(file.read_bytes())
        name = key(self._build, repr([job.rtol, job.atol, job.expect]))
        here = lesson.endings.pop(name, Endings())
        lesson.endings = dict([*lesson.endings.items(), (name, here)][-MOST_BUILDS:])
        return lesson

    def learn(
        self, job: Job, path: Path, fields: Fields, seconds: float, is_fork: bool, failed_at: list[Import] | None
    ) -> None:
        """`failed_at` are the imports of a fork that had to be run again, up to the one that it did not get through."""
        lesson = self.read(job, path)
        with suppress(ValidationError):
            lesson.imports, lesson.seconds = Lesson(imports=fields["imports"]).imports, seconds
        if failed_at and [each[:2] for each in failed_at] == [each[:2] for each in lesson.imports[: len(failed_at)]]:
            lesson.refused, lesson.refused_at = failed_at[-1].name, time.time()  # the same would happen again
        ending = " ".join(str(fields[name]) for name in ("outcome", "exit_status", "expect_found"))
        (lesson.here.forked if is_fork else lesson.here.new).add(ending)
        own, *for_others = self._files(job, path)
        self._write(own, lesson.model_dump_json())
        for file in for_others:
            self._write(file, lesson.model_dump_json(exclude={"endings"}))

    def _files(self, job: Job, path: Path) -> list[Path]:
        alike = [key(*IMPORT_LINES.findall(source_of(path)))] if job.kind == ReproducerKind.SCRIPT else []
        return [self._folder / name for name in (f"{job.kind}-{job.reproducer}", *alike)]

    def _write(self, file: Path, text: str) -> None:
        with suppress(OSError):  # a full disk
            (draft := file.with_name(uuid4().hex)).write_text(text)
            draft.replace(file)


@contextmanager
def open_lessons(request: BuildRequest, workspace: Workspace) -> Iterator[Lessons]:
    """Like homes, they go by the network, so that a report's code teaches nothing to a maintainer's."""
    name = key(request.source.location, workspace.environment.name, str(workspace.network))
    with request.cache.use(f"lessons-{name}", request.cancelled) as entry:
        try:
            yield Lessons(entry.folder, workspace.build.identity)
        finally:
            entry.seal()
