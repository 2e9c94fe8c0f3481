"""All the measurements on one history, in the database that the environment names."""

import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from django.conf import settings
from django.test import Client
from numpy.typing import NDArray

from benchmarks.scale import readers, stream
from benchmarks.scale.addresses import addresses
from benchmarks.scale.history import generate
from tracker.actions.people import add_api_token, first_maintainer
from tracker.models import Environment, Issue, Job, Project, Run
from tracker.scheduling.scheduler import Scheduler

FEWEST_TIMED = 5000  # results; with fewer, much of the time is the server warming up


def measure(url: str, issues: int, seconds: float, pause: float, per_second: int) -> dict[str, Any]:
    if not Project.objects.exists():
        generate(issues)
    figures: dict[str, Any] = {"runs": Run.objects.count(), **_pushes(url)}
    site = readers.Site(url, _credentials(), addresses())
    with ProcessPoolExecutor(1, get_context("spawn")) as apart, stream.streaming(url, per_second) as runner:
        before = _ticks()
        together = apart.submit(readers.read_together, site, seconds, pause).result()
        stolen, used = _ticks() - before
        figures["percent of CPU time stolen by the host"] = 100 * stolen / (stolen + used)
        return figures | {"site": site, "together": together, "streamed a second": runner.results / seconds}


def _ticks() -> NDArray[np.int64]:
    """Stolen and used. A virtual machine's neighbours can double a percentile."""
    user, nice, system, _idle, _iowait, irq, softirq, steal = map(int, Path("/proc/stat").read_text().split()[1:9])
    return np.array([steal, user + nice + system + irq + softirq])


def _pushes(url: str) -> dict[str, float]:
    """Planning, storing and reviewing, each with nothing else going on."""
    project, runner = Project.objects.all()[0], stream.Runner(url)
    with closing(Scheduler()) as scheduler:
        while not scheduler.is_idle():  # what an earlier measurement left
            scheduler.step()
            _drain(runner)
        runner, issues = stream.Runner(url), project.issues.count()

        def review() -> float:
            began = time.perf_counter()
            scheduler.review()
            return 1000 * (time.perf_counter() - began) / issues

        planning, reviewing = [], []
        while runner.results < FEWEST_TIMED:
            stream.push(project)
            planning.append(review())
            Job.objects.filter(case=None).delete()  # experiments, which store no run
            _drain(runner)
            reviewing.append(review())
        Issue.objects.filter(project=project).mark_for_review()
        return {
            "ms to plan an issue": fmean(planning),
            "ms to review its results": fmean(reviewing),
            "ms to review its whole history": review(),
            "jobs handed out a second": runner.results / runner.seconds_claiming,
            "results stored a second": runner.results / runner.seconds_storing,
        }


def _drain(runner: stream.Runner) -> None:
    for environment in Environment.objects.all():
        while runner.work(environment):
            pass


def _credentials() -> dict[str, str]:
    person, browser = first_maintainer(), Client()
    browser.force_login(person)
    session = browser.cookies[settings.SESSION_COOKIE_NAME]
    return {"Cookie": f"{session.key}={session.value}", "Authorization": f"Bearer {add_api_token(person, 'reader')[1]}"}
