"""ONNX cases, on a harness that stays warm. harness.onnx_program describes the conversation."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from uuid import uuid4

from workers.confinement.logs import last_line
from workers.confinement.processes import Child
from workers.confinement.refusals import last_lines
from workers.execution import Fields
from workers.execution.results import read_exit
from workers.execution.workspace import START_SECONDS, Workspace
from workers.machine.cache import remove
from workers.protocol import ONNX_ATOL, ONNX_RTOL, Job, Outcome
from workers.shared.errors import InconclusiveError

DAMAGING = (Outcome.CRASH, Outcome.TIMEOUT, Outcome.ERROR)
RETIRE_SECONDS = 5


def tolerances(job: Job) -> dict[str, float]:
    return {
        "rtol": ONNX_RTOL if job.rtol is None else job.rtol,
        "atol": ONNX_ATOL if job.atol is None else job.atol,
    }


class ModelRunner:
    """The harness forks a worker, which runs one model after another until a job is `fresh` or may have damaged it."""

    def __init__(self, workspace: Workspace, to_come: Iterable[tuple[Job, Path]] = ()) -> None:
        """If it is told the jobs `to_come`, in order, a shared worker starts on each as soon as the last has ended."""
        self._workspace = workspace
        shared = [(job, path) for job, path in to_come if not job.fresh]
        self._next = {job.id: following for (job, _), following in pairwise(shared)}
        self._harness: Child | None = None
        self._visible_folder = workspace.reproducers / uuid4().hex  # holds only the worker's model, and its next
        self._worker_runs: int | None = None  # None while there is no worker
        self._versions: dict[str, str] = {}
        self._origins: dict[str, str] = {}
        self._unavailable: InconclusiveError | None = None

    def run(self, job: Job, path: Path, optimize: bool = True) -> Fields:
        try:
            if job.fresh:
                self._retire_worker()
            shared = bool(self._worker_runs)
            fields = self._attempt(job, path, optimize)
            if shared and fields["outcome"] in DAMAGING:  # an earlier case may have done the damage
                fields = self._attempt(job, path, optimize)
        except Exception:
            self.close()  # or a late reply would be taken for the next job's
            raise
        return fields | {"fresh": job.fresh} | self._loaded()

    def start(self) -> Fields:
        """Only loads the backend."""
        self._ready_harness()
        return self._loaded()

    def close(self) -> None:
        if self._harness:
            self._harness.close()
        remove(self._visible_folder)
        self._harness = self._worker_runs = None

    def _loaded(self) -> Fields:
        return {"fingerprint": dict(self._versions), "origins": list(self._origins.items())}

    def _attempt(self, job: Job, path: Path, optimize: bool) -> Fields:
        harness = self._ready_harness()
        log = harness.log = self._workspace.new_log(job)
        self._worker_runs = (self._worker_runs or 0) + 1
        request, following = self._request(job, path, optimize), self._next.get(job.id)
        harness.send(**request, then=following and self._request(*following))
        reply = None
        with suppress(TimeoutError):
            reply = harness.receive(time.monotonic() + job.timeout)
        Path(request["path"]).unlink(missing_ok=True)
        if reply and "result" in reply:
            fields: Fields = reply["result"]
            self._origins.update(reply["origins"])
        else:
            status = reply["exited"] if reply else harness.status
            fields = read_exit(status, job, harness.out_of_memory)
            if fields["outcome"] not in DAMAGING:
                fields = {"outcome": Outcome.ERROR, "reason": f"The backend ended its process with status {status}."}
            self._worker_runs = None
            if reply is None:  # the harness itself hangs or is gone
                self.close()
        fields |= {"log": log.text(), "expect_found": log.expect_found()}
        if job.fresh or fields["outcome"] in (*DAMAGING, Outcome.INCONCLUSIVE):
            self._retire_worker()
        return fields

    def _request(self, job: Job, path: Path, optimize: bool = True) -> Fields:
        """Shows the model to the harness. Two jobs may have the same one, so it goes by the job."""
        shown = f"{self._visible_folder}/{job.id}-{path.name}"
        with suppress(FileExistsError):
            os.link(path, shown, follow_symlinks=False)
        return {"path": shown, "seed": job.seed, "optimize": optimize, **tolerances(job)}

    def _ready_harness(self) -> Child:
        if self._unavailable:
            raise self._unavailable
        environment = self._workspace.environment
        if self._harness is None:
            self._visible_folder.mkdir()
            arguments = ("onnx", environment.backend, environment.device)
            self._harness = self._workspace.start_harness(*arguments, reproducers=[self._visible_folder])
        harness = self._harness
        if self._worker_runs is None:
            harness.send(fork=True)
            reply: Fields = {}
            with suppress(TimeoutError):
                reply = harness.receive(time.monotonic() + START_SECONDS) or {}
            if "ready" not in reply:
                self.close()
                log = harness.log.text()
                reason = reply.get("unavailable", f"The {environment.backend} backend did not start. {last_line(log)}")
                self._unavailable = InconclusiveError(
                    f"{reason} {self._workspace.refusal(last_lines(log))}".rstrip(), log
                )
                raise self._unavailable
            self._versions, self._worker_runs = reply["ready"], 0
            self._origins.update(reply["origins"])
        return harness

    def _retire_worker(self) -> None:
        if self._harness and self._worker_runs:
            self._harness.send(retire=True)
            with suppress(TimeoutError):
                if self._harness.receive(time.monotonic() + RETIRE_SECONDS):
                    self._worker_runs = None
                    return
            self.close()
