"""Pushes, and a runner that answers from the stories. The scheduler and the runners' routes are the real ones."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from multiprocessing import get_context

import httpx
from django.db import connections

from benchmarks.scale.history import answer, revision_name, story_of
from tracker.actions.people import add_runner_token
from tracker.models import Environment, Job, Project
from tracker.revisions.sync import Listed, store
from tracker.scheduling.loop import Loop
from tracker.scheduling.scheduler import STEP_SECONDS, Scheduler
from workers.protocol import Batch, Claim, Message, Outcome, Progress, Result


def push(project: Project) -> None:
    known = [Listed(*row) for row in project.revisions.order_by("position").values_list("name", "dated", "subject")]
    store(project, [*known, Listed(revision_name(project, len(known)), None, "Synthetic commit")])


class Runner:
    def __init__(self, url: str) -> None:
        headers = {"Authorization": f"Bearer {add_runner_token('synthetic')[1]}", "Content-Type": "application/json"}
        self._http = httpx.Client(base_url=f"{url}/api/runner/", headers=headers, trust_env=False, timeout=60)
        self.results, self.seconds_claiming, self.seconds_storing = 0, 0.0, 0.0

    def work(self, environment: Environment, per_second: int | None = None) -> bool:
        """One batch, if there is one: at once, or at a pace."""
        claimed = self._post("claim", Claim(runner="synthetic", environment=environment.pk))
        if claimed.status_code == httpx.codes.NO_CONTENT:
            return False
        self.seconds_claiming += claimed.elapsed.total_seconds()
        batch = Batch.model_validate_json(claimed.content)
        jobs = Job.objects.filter(lease=batch.lease).select_related("case__issue", "revision", "environment")
        results = [
            answer(job, story_of(job.case.issue.number))
            if job.case
            else Result(job=job.pk, outcome=Outcome.INCONCLUSIVE)
            for job in jobs.order_by("pk")
        ]
        size = per_second or len(results) or 1
        for start in range(0, len(results), size):
            began, some = time.monotonic(), results[start : start + size]
            progress = Progress(results=some, finished=start + size >= len(results))
            self.seconds_storing += self._post(f"leases/{batch.lease}/progress", progress).elapsed.total_seconds()
            self.results += len(some)
            if per_second:
                time.sleep(max(0, began + len(some) / per_second - time.monotonic()))
        return True

    def _post(self, route: str, message: Message) -> httpx.Response:
        return self._http.post(route, content=message.model_dump_json()).raise_for_status()


@contextmanager
def streaming(url: str, per_second: int) -> Iterator[Runner]:
    """Each project gets a push as soon as the one before has been tested."""
    runner, scheduler, projects = Runner(url), Scheduler(), cycle(list(Project.objects.all()))
    environments = list(Environment.objects.all())

    def step() -> None:
        if not any(runner.work(each, per_second) for each in environments) and scheduler.is_idle():
            push(next(projects))

    connections.close_all()
    scheduling, running = get_context("fork").Process(target=_schedule, daemon=True), Loop("runner", step, 0.05)
    scheduling.start()
    running.start()
    try:
        yield runner
    finally:
        running.stop()
        running.join()
        scheduling.terminate()
        scheduling.join()
        scheduler.close()


def _schedule() -> None:
    """In a process of its own that gives way to the server, as in the compose file."""
    os.nice(10)
    Loop("scheduler", Scheduler().step, STEP_SECONDS).run()
