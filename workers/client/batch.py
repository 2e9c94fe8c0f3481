"""Builds a batch's revision and runs its jobs, so that each gets a result."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING

from workers.builds.added.needs import Needs, needs_of
from workers.builds.added.supply import with_added
from workers.builds.crossing import Crossing, cross
from workers.builds.git import GitRecipe
from workers.builds.pypi import PypiRecipe
from workers.builds.recipe import Build, BuildRequest, Recipe
from workers.builds.turns import clean_checkout, run_unspoiled
from workers.client.api import ApiError
from workers.client.fetching import fetch_reproducers
from workers.client.health import HealthCheck
from workers.client.lease import Lease
from workers.confinement.launcher import Launcher
from workers.execution import Fields
from workers.execution.attachments import source_of
from workers.execution.forks import Starter
from workers.execution.lessons import open_lessons
from workers.execution.onnx_cases import ModelRunner, needs_onnx
from workers.execution.origins import about_tests
from workers.execution.programs import run_program
from workers.execution.results import make_result, no_evidence, run_job
from workers.execution.trials import try_out
from workers.execution.workspace import Workspace, open_workspace
from workers.experiments.experimenter import Experimenter
from workers.experiments.freezing import freeze, needs_build
from workers.experiments.lab import Lab
from workers.machine.cache import lock
from workers.machine.interpreters import find_interpreter
from workers.machine.slots import Slot
from workers.protocol import Batch, BuildReport, Job, Outcome, ReproducerKind, Result
from workers.shared import disk
from workers.shared.errors import BuildError, CancelledError, InconclusiveError
from workers.shared.variables import secrets_mask

if TYPE_CHECKING:
    from workers.client.runner import Runner

logger = logging.getLogger(__name__)

NOT_SENT = "The tracker sent no reproducer that fits the digest. `allclose doctor` there names any lost file."


class BatchRun:
    """One batch on its way: fetch the reproducers, make the builds, run the jobs, and hand each result to the lease."""

    def __init__(self, runner: "Runner", environment_id: int, batch: Batch, cancelled: Event) -> None:
        self._runner = runner
        self._environment_id = environment_id
        self._batch = batch
        self._cancelled = cancelled
        self._mask = secrets_mask(batch.environment)
        self.lease = Lease(runner.api, batch, self._mask, cancelled)
        self._health = HealthCheck(batch.environment, runner.cache, runner.stopped)
        self._folders = (runner.home, disk.temporary_folder())  # in which a full disk can spoil a result
        self._built_since = None if batch.max_build_age is None else time.time() - batch.max_build_age
        self._answered_at = time.monotonic()
        self._paths: dict[int, Path] = {}  # of the reproducers, by job
        self._crossings: dict[int, Crossing] = {}  # which tests each script or command of a git project has, by job

    def run(self) -> None:
        runner, batch, cancelled = self._runner, self._batch, self._cancelled
        with (
            self.lease,
            suppress(CancelledError),
            disk.watching(self._folders),
            self._answering(batch.jobs),
            runner.cache.use("reproducers", cancelled) as store,
        ):
            self._paths = fetch_reproducers(batch.jobs, store, runner.api, cancelled)
            fetched = [job for job in batch.jobs if job.id in self._paths]
            interpreter = find_interpreter(batch.environment.python)
            launcher = Launcher(batch.environment, interpreter, runner.home, self._mask, cancelled)
            cache = runner.unmerged_cache if batch.source.unmerged else runner.cache
            request = BuildRequest(batch.source, launcher, cache, self.lease.watch)
            for job in fetched:
                if job.reference and not needs_build(job):
                    with self._answering([job]):
                        self._make_reference(job, Lab("reference", request, store.folder, runner.limits))
            jobs = [job for job in fetched if job.id not in self.lease.answered]
            self._crossings = self._cross(request, jobs)
            for recipe, group in self._group_by_build(request, jobs):
                self._build_and_run(recipe, group, store.folder)
            if len(fetched) < len(batch.jobs):
                raise InconclusiveError(NOT_SENT)

    def _make_reference(self, job: Job, lab: Lab, slot: Slot | None = None) -> None:
        send = partial(self._runner.api.send_reference, self._batch.lease, job.id, cancelled=self._cancelled)
        with lab, self._starting(job):
            fields = freeze(job, self._paths[job.id], lab, send)
        self._answer(make_result(job, fields), slot)

    def _cross(self, request: BuildRequest, jobs: list[Job]) -> dict[int, Crossing]:
        """A model brings its own test, and a release has none."""
        commands = {
            job.id: self._paths[job.id].read_text("utf-8") if job.kind == ReproducerKind.COMMAND else ""
            for job in jobs
            if request.source.kind == "git" and job.kind != ReproducerKind.ONNX
        }
        crossings = cross(request, set(commands.values())) if commands else {}
        return {job: crossings[command] for job, command in commands.items()}

    def _group_by_build(self, request: BuildRequest, jobs: list[Job]) -> list[tuple[Recipe, list[Job]]]:
        if request.source.kind == "git":
            by_commit: dict[str, list[Job]] = {}
            for job in jobs:
                commit = self._crossings[job.id].commit if job.id in self._crossings else request.source.revision
                by_commit.setdefault(commit, []).append(job)
            return [(GitRecipe(request, commit), group) for commit, group in by_commit.items()]
        by_need: dict[bool, list[Job]] = {}
        for job in jobs:
            with_onnx = job.kind == ReproducerKind.ONNX and needs_onnx(self._batch.environment)
            by_need.setdefault(with_onnx, []).append(job)
        return [(PypiRecipe(request, with_onnx), group) for with_onnx, group in by_need.items()]

    def _group_by_needs(self, request: BuildRequest, jobs: list[Job]) -> list[tuple[Needs, list[Job]]]:
        """Those that ask for least come first, so that few wait for a long download."""
        groups: dict[Needs, list[Job]] = {}
        for job in jobs:
            with self._answering([job]):
                script = source_of(self._paths[job.id]) if job.kind == ReproducerKind.SCRIPT else ""
                groups.setdefault(needs_of(request, script, job.as_of), []).append(job)
        return sorted(groups.items(), key=lambda group: len(group[0].wanted))

    def _build_and_run(self, recipe: Recipe, jobs: list[Job], reproducers: Path) -> None:
        crossing = self._crossings.get(jobs[0].id)
        other_tests = crossing if crossing and crossing.changed else None
        with (
            self._answering(jobs, other_tests),
            recipe.built(self._batch.control, self._built_since) as (build, report),
        ):
            if not build.entry.is_complete():
                raise InconclusiveError(disk.DISK_IS_FULL, report.log)
            if not other_tests:  # a build with another commit's tests says nothing of the revision's own
                self.lease.add(report)
            for needs, group in self._group_by_needs(recipe.request, jobs):
                with self._answering(group):
                    self._add_and_run(recipe.request, build, needs, group, reproducers)

    def _add_and_run(
        self, request: BuildRequest, bare: Build, needs: Needs, jobs: list[Job], reproducers: Path
    ) -> None:
        limits = self._runner.limits
        with (
            with_added(request, bare, needs, partial(try_out, request, reproducers, limits)) as build,
            self._runner.pool.take(self._environment_id, self._cancelled) as slot,
        ):
            for network in dict.fromkeys(job.network for job in jobs):
                with open_workspace(request, build, reproducers, limits, slot, network) as workspace:
                    self._run_jobs(request, workspace, [job for job in jobs if job.network == network])

    def _run_jobs(self, request: BuildRequest, workspace: Workspace, jobs: list[Job]) -> None:
        """Models come before scripts and commands. Experiments are last, so that no evidence waits for them."""

        def result_of(job: Job, run: Callable[[Job, Path], Fields]) -> Result:
            with self._starting(job):
                return run_job(workspace, job, self._paths[job.id], run, self._crossings.get(job.id))

        workspace.check_sandbox()
        for job in jobs:
            if job.reference:
                with self._answering([job]), clean_checkout(workspace.build, self._cancelled):
                    self._make_reference(job, Lab.on(workspace, "reference", request), workspace.slot)
        jobs = [job for job in jobs if not job.reference]
        if model_jobs := [job for job in jobs if job.kind == ReproducerKind.ONNX and not job.experiment]:
            # A job that is to be announced must not start early.
            to_come = [] if self._batch.announce else [(job, self._paths[job.id]) for job in model_jobs]
            # The harness ends, and frees the device, before any script or command starts.
            with clean_checkout(workspace.build, self._cancelled), closing(ModelRunner(workspace, to_come)) as models:
                for job in sorted(model_jobs, key=lambda job: job.fresh):
                    self._answer(result_of(job, models.run), workspace.slot)
        if programs := [job for job in jobs if job.kind != ReproducerKind.ONNX]:
            with open_lessons(request, workspace) as lessons:
                starter = Starter(workspace, self._runner.parents, lessons, programs, self._paths)
                for job in programs:
                    run = partial(result_of, job, partial(run_program, workspace, starter))
                    self._answer(run_unspoiled(workspace.build, job.reproducer, self._cancelled, run), workspace.slot)
        if experiments := [job for job in jobs if job.experiment]:
            with (
                clean_checkout(workspace.build, self._cancelled),
                closing(Experimenter(request, workspace)) as experimenter,
            ):
                for job in experiments:
                    self._answer(result_of(job, experimenter.run), workspace.slot)

    @contextmanager
    def _starting(self, job: Job) -> Iterator[None]:
        """Takes the precautions that the batch asks for, with a job that may have killed a runner before."""
        with lock(self._runner.home / "apart.lock", self._cancelled) if job.id in self._batch.apart else nullcontext():
            if job.id in self._batch.announce:
                self.lease.announce(job)
            yield

    def _answer(self, result: Result, slot: Slot | None = None) -> None:
        """Sends the result, as inconclusive if the machine may be to blame for it."""
        if disk.was_full(self._answered_at, *self._folders):  # even a pass may have lost the record of a failure
            result = Result(job=result.job, outcome=Outcome.INCONCLUSIVE, reason=disk.DISK_IS_FULL, log=result.log)
        self._answered_at = time.monotonic()
        fault = self._health.find_fault(result, slot)
        if fault and result.outcome != Outcome.INCONCLUSIVE:
            result = result.model_copy(update={"outcome": Outcome.INCONCLUSIVE, "reason": fault.reason})
        self.lease.add(result.model_copy(update={"gpu": slot.gpu}) if slot and slot.gpu else result)
        if fault and self._runner.leaves_service:
            logger.warning("Out of service for %s. %s", self._batch.environment.name, fault.reason)
            self._runner.pool.withdraw(self._environment_id, slot, fault)
            raise CancelledError  # the other jobs go back to the queue

    @contextmanager
    def _answering(self, jobs: list[Job], other_tests: Crossing | None = None) -> Iterator[None]:
        """If the block fails, the jobs that have no result yet get one that says why."""
        started = time.monotonic()
        try:
            yield
        except (CancelledError, ApiError):
            raise
        except Exception as raised:
            error = raised
            if disk.was_full(started, *self._folders):
                error = InconclusiveError(disk.DISK_IS_FULL, getattr(raised, "log", ""))
            fields = no_evidence(error)
            if isinstance(error, BuildError) and other_tests:  # this code and those tests do not fit together
                fields |= {"outcome": Outcome.UNSUPPORTED, **about_tests(other_tests, used=True)}
            elif isinstance(error, BuildError):
                seconds = time.monotonic() - started
                self.lease.add(BuildReport(succeeded=False, log=error.log or str(error), seconds=seconds))
                fields["log"] = error.log[-2000:]  # the whole of it is in the report, once
            for job in jobs:
                if job.id not in self.lease.answered:
                    self._answer(make_result(job, fields))
