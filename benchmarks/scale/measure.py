"""All the measurements on one history, in the database that the environment names."""

import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context
from typing import Any

import httpx
from django.conf import settings
from django.test import Client

from benchmarks.scale import readers, stream
from benchmarks.scale.addresses import addresses
from benchmarks.scale.history import generate
from tests.servers import free_port, wait_until
from tests.team import Service
from tracker.actions.people import add_api_token, first_maintainer
from tracker.models import Environment, Issue, Job, Project, Run
from tracker.scheduling.scheduler import Scheduler


def measure(issues: int, seconds: float, pause: float, per_second: int, processes: int) -> dict[str, Any]:
    if not Project.objects.exists():
        generate(issues)
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    arguments = ["serve", "--no-scheduler", "--port", str(port), "--processes", str(processes)]
    server = Service(arguments, dict(os.environ), settings.HOME / "server.log")
    try:
        wait_until(lambda: _is_up(url))
        figures = {"runs": Run.objects.count(), **_one_push(url)}
        site = readers.Site(url, _credentials(), addresses())
        figures["alone"] = {name: statistics.median(times) for name, times in readers.read_alone(site).items()}
        with ProcessPoolExecutor(1, get_context("spawn")) as apart, stream.streaming(url, per_second) as runner:
            figures["together"] = apart.submit(readers.read_together, site, seconds, pause).result()
            figures["streamed a second"] = runner.results / seconds
        return figures
    finally:
        server.stop()


def _one_push(url: str) -> dict[str, float]:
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

        stream.push(project)
        planning = review()
        Job.objects.filter(case=None).delete()  # experiments, which store no run
        _drain(runner)
        reviewing = review()
        Issue.objects.filter(project=project).mark_for_review()
        return {
            "ms to plan an issue": planning,
            "ms to review its results": reviewing,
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


def _is_up(url: str) -> bool:
    try:
        return httpx.get(f"{url}/healthz", trust_env=False).is_success
    except httpx.TransportError:
        return False
