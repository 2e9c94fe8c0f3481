"""What earlier runs of a reproducer have shown about forking it, on any revision. No program can reach these files.

A wrong lesson only costs time, since each fork checks that it imports what its parent did.
"""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any
from uuid import uuid4

from pydantic import BaseModel, Field, ValidationError

from workers.builds.recipe import BuildRequest
from workers.execution.attachments import source_of
from workers.execution.workspace import Workspace
from workers.harness.preloading import Import
from workers.machine.cache import key
from workers.protocol import FAILURES, Job, Outcome, ReproducerKind

# Imports are worth a parent if they take this long, and this much of a run.
LEAST_SECONDS, LEAST_SHARE = 0.2, 0.25
REFUSAL_SECONDS = 3600
IMPORT_LINES = re.compile(r"^(?:import|from) .*", re.MULTILINE)


class Lesson(BaseModel):
    imports: list[Import] = Field(default=[], max_length=1000)
    seconds: float = 0.0  # of the last run
    refused: str = ""  # an import that no parent got through, or that no fork could take over
    refused_at: float = 0.0
    build: str = ""  # of the last run that passed or failed
    passed: bool = False
    is_flaky: bool = False  # it has both passed and failed on one build

    def worth_preloading(self) -> list[Import]:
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
        for file in self._files(job, path):
            with suppress(OSError, ValidationError):
                return Lesson.model_validate_json(file.read_bytes())
        return Lesson()

    def learn(
        self, job: Job, path: Path, imports: Any, outcome: Outcome, seconds: float, failed_at: list[Import] | None
    ) -> None:
        """`failed_at` are the imports of a fork that had to be run again, up to the one that it did not get through."""
        lesson = self.read(job, path)
        with suppress(ValidationError):
            lesson.imports, lesson.seconds = Lesson(imports=imports).imports, seconds
        if failed_at and [each[:2] for each in failed_at] == [each[:2] for each in lesson.imports[: len(failed_at)]]:
            lesson.refused, lesson.refused_at = failed_at[-1].name, time.time()  # the same would happen again
        if outcome == Outcome.PASS or outcome in FAILURES:
            lesson.is_flaky |= lesson.build == self._build and lesson.passed != (outcome == Outcome.PASS)
            lesson.build, lesson.passed = self._build, outcome == Outcome.PASS
        own, *for_others = self._files(job, path)
        self._write(own, lesson.model_dump_json())
        for file in for_others:
            self._write(file, lesson.model_dump_json(exclude={"build", "passed", "is_flaky"}))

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
