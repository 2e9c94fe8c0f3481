"""ONNX cases, on a harness that stays warm. harness.onnx_program describes the conversation."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from uuid import uuid4

from workers.confinement.logs import Log, last_line
from workers.confinement.processes import Child
from workers.confinement.refusals import last_lines
from workers.execution import Fields
from workers.execution.attachments import files_of
from workers.execution.results import read_exit
from workers.execution.workspace import START_SECONDS, Workspace
from workers.machine.cache import remove
from workers.protocol import ONNX_ATOL, ONNX_RTOL, OPTION_PREFIX, Environment, Job, Outcome, ReproducerKind
from workers.shared.errors import InconclusiveError
from workers.shared.manifest import lay_out

DYING = (Outcome.CRASH, Outcome.ERROR)
DAMAGING = (*DYING, Outcome.TIMEOUT)
RETIRE_SECONDS = 5


class NotInstalledError(InconclusiveError):
    """The interpreter does not have the backend."""


def needs_onnx(environment: Environment) -> bool:
    return environment.backend != "onnxruntime"


def what_to_meet(job: Job) -> Fields:
    return {
        "rtol": ONNX_RTOL if job.rtol is None else job.rtol,
        "atol": ONNX_ATOL if job.atol is None else job.atol,
        "criteria": job.criteria.model_dump(),
    }


@contextmanager
def laid_out(bundle: Path, parent: Path) -> Iterator[Path]:
    """The case as a folder, for as long as the block lasts."""
    folder = parent / uuid4().hex
    try:
        lay_out(bundle, folder)
        yield folder
    finally:
        remove(folder)


class ModelRunner:
    """The harness forks a worker, which runs one model after another until a job is `fresh` or may have damaged it."""

    def __init__(
        self,
        workspace: Workspace,
        to_come: Iterable[tuple[Job, Path]] = (),
        reads: Sequence[Path] = (),
        writes: Sequence[Path] = (),
    ) -> None:
        """If it is told the jobs `to_come`, in order, a shared worker starts on each as soon as the last has ended.

        `reads` and `writes` hold the files that are named to `evaluate`.
        """
        self.versions: dict[str, str] = {}  # these two are known once it has started
        self.backend: Fields = {}  # what it says of itself
        self._workspace, self._reads, self._writes = workspace, reads, writes
        shared = [(job, path) for job, path in to_come if not job.fresh]
        self._next = {job.id: following for (job, _), following in pairwise(shared) if not _is_large(following[1])}
        self._laid_out: Path | None = None  # kept for the next job, which often repeats it, as it takes long to make
        self._harness: Child | None = None
        self._visible_folder = workspace.reproducers / uuid4().hex  # holds only the worker's model, and its next
        self._worker_runs: int | None = None  # None while there is no worker
        self._origins: dict[str, str] = {}
        self._unavailable: InconclusiveError | None = None

    def run(self, job: Job, path: Path, optimize: bool = True) -> Fields:
        """Runs a bundle, or a case's folder that is among its `reads`, and judges the outputs."""

        def attempt() -> Fields:
            harness, log = self._ready_harness(), self._workspace.new_log(job)
            following = self._next.get(job.id)
            with self._shown(job, path) as shown:
                then = following and _request(following[0], self._link(*following))
                return self._ask(harness, _request(job, shown, optimize) | {"then": then}, job.timeout, log)

        return self._settle(attempt, job.fresh) | {"fresh": job.fresh}

    def evaluate(self, request: Fields, seconds: float) -> Fields:
        """Only runs a model, and leaves its outputs in a file."""
        return self._settle(lambda: self._ask(self._ready_harness(), request, seconds, Log()), again=DYING)

    def start(self) -> Fields:
        """Only loads the backend."""
        self._ready_harness()
        return self._loaded()

    def close(self) -> None:
        if self._harness:
            self._harness.close()
        remove(self._visible_folder)
        self._harness = self._worker_runs = self._laid_out = None

    def _loaded(self) -> Fields:
        options = {OPTION_PREFIX + name: value for name, value in self._workspace.environment.options.items()}
        return {"fingerprint": self.versions | options, "origins": list(self._origins.items())}

    def _settle(self, attempt: Callable[[], Fields], fresh: bool = False, again: Sequence[str] = DAMAGING) -> Fields:
        """Tries `again` after those outcomes on a used worker, since an earlier model may have done the damage."""
        try:
            if fresh:
                self.retire_worker()
            shared = bool(self._worker_runs)
            fields = attempt()
            if shared and fields["outcome"] in again:
                fields = attempt()
            if fresh:
                self.retire_worker()
        except BaseException:
            self.close()  # or a late reply would be taken for the next job's
            raise
        return fields | self._loaded()

    def _ask(self, harness: Child, request: Fields, seconds: float, log: Log) -> Fields:
        harness.log = log
        self._worker_runs = (self._worker_runs or 0) + 1
        harness.send(**request)
        reply = None
        with suppress(TimeoutError):
            reply = harness.receive(time.monotonic() + seconds)
        if reply and "result" in reply:
            fields: Fields = reply["result"]
            self._origins.update(reply["origins"])
        else:
            status = reply["exited"] if reply else harness.status
            fields = read_exit(status, seconds, harness.out_of_memory)
            if fields["outcome"] not in DAMAGING:
                fields = {"outcome": Outcome.ERROR, "reason": f"The backend ended its process with status {status}."}
            self._worker_runs = None
            if reply is None:  # the harness itself hangs or is gone
                self.close()
        fields |= {"log": log.text(), "expect_found": log.expect_found()}
        if fields["outcome"] in (*DAMAGING, Outcome.INCONCLUSIVE):
            self.retire_worker()
        return fields

    @contextmanager
    def _shown(self, job: Job, path: Path) -> Iterator[str]:
        """Where the harness finds the case."""
        if self._laid_out and self._laid_out.name != path.name:
            remove(self._laid_out)
            self._laid_out = None
        if path.is_dir():
            yield str(path)
        elif _is_large(path):
            if not self._laid_out:
                self._laid_out = self._visible_folder / path.name
                lay_out(path, self._laid_out)
            yield str(self._laid_out)
        else:
            yield (link := self._link(job, path))
            Path(link).unlink(missing_ok=True)

    def _link(self, job: Job, path: Path) -> str:
        """Two jobs may have the same bundle, so it goes by the job."""
        link = f"{self._visible_folder}/{job.id}-{path.name}"
        with suppress(FileExistsError):
            os.link(path, link, follow_symlinks=False)
        return link

    def _ready_harness(self) -> Child:
        if self._unavailable:
            raise self._unavailable
        environment = self._workspace.environment
        if self._harness is None:
            self._visible_folder.mkdir()
            arguments = ("onnx", environment.backend, environment.device)
            reads = [self._visible_folder, *self._reads]
            self._harness = self._workspace.start_harness(*arguments, reproducers=reads, writes=self._writes)
        harness = self._harness
        if self._worker_runs is None:
            harness.send(fork=True, options=environment.options)
            reply: Fields = {}
            with suppress(TimeoutError):
                reply = harness.receive(time.monotonic() + START_SECONDS) or {}
            if "ready" not in reply:
                self.close()
                log = harness.log.text()
                reason = reply.get("unavailable", f"The {environment.backend} backend did not start. {last_line(log)}")
                kind = NotInstalledError if reply.get("missing") else InconclusiveError
                self._unavailable = kind(f"{reason} {self._workspace.refusal(last_lines(log))}".rstrip(), log)
                raise self._unavailable
            self.versions, self.backend, self._worker_runs = reply["ready"], reply["backend"], 0
            self._origins.update(reply["origins"])
        return harness

    def retire_worker(self) -> None:
        if self._harness and self._worker_runs:
            self._harness.send(retire=True)
            with suppress(TimeoutError):
                if self._harness.receive(time.monotonic() + RETIRE_SECONDS):
                    self._worker_runs = None
                    return
            self.close()


def _request(job: Job, path: str, optimize: bool = True) -> Fields:
    return {"path": path, "seed": job.seed, "optimize": optimize, **what_to_meet(job)}


def _is_large(bundle: Path) -> bool:
    return bool(files_of(bundle, ReproducerKind.ONNX))
