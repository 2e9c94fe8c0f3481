"""What is measured on one history, in the database that the environment names."""

import time
from contextlib import closing
from statistics import fmean

import httpx
from django.conf import settings
from django.test import Client

from benchmarks.scale.history import generate, push_to, results_of
from tracker.issues.people import add_api_token, add_runner_token, first_maintainer
from tracker.models import Environment, Issue, Job, Project, Run
from tracker.server.scheduler import Scheduler
from workers.protocol import Batch, Claim, Message, Progress

FEWEST_TIMED = 5000  # results; with fewer, much of the time is the server warming up
LIST_QUERIES = (
    *("", "?state=all&sort=updated", "?sort=severity", "?sort=mismatch", "?q=softmax", "?needs=worse"),
    *("?operator=Conv&label=synthetic", "?outcome=mismatch&environment=gpu-b"),
)


def measure(url: str, issues: int, stories: int) -> tuple[dict[str, float], dict[str, str], dict[str, str]]:
    """The figures of planning and storing, then the headers and the addresses with which to time the pages."""
    if not Project.objects.exists():
        generate(issues, stories)
    return {"runs": Run.objects.count(), **_time_pushes(url, stories)}, _credentials(), addresses()


def addresses() -> dict[str, str]:
    """The pages and list routes whose cost could grow, each at a busy place, by a name that all histories share."""
    issue = Issue.objects.filter(state=Issue.State.OPEN).order_by("created_at", "pk").select_related("project")[0]
    closed = Issue.objects.filter(state=Issue.State.CLOSED).order_by("pk").select_related("project", "fixed_by")[0]
    case, revisions = issue.cases.all()[0], issue.project.revisions.order_by("-position")
    places = {
        "PROJECT": f"projects/{issue.project}",
        "ISSUE": f"projects/{issue.project}/issues/{issue.number}",
        "CLOSED": f"projects/{closed.project}/issues/{closed.number}",
        "FIX": f"projects/{closed.project}/revisions/{closed.fixed_by and closed.fixed_by.name}",
        "REVISION": f"projects/{issue.project}/revisions/{revisions[1].name}",
        "NEWER": revisions[1].name,
        "OLDER": revisions[revisions.count() // 10].name,
        "CASE": f"cases/{case.pk}",
        "RUN": f"runs/{Run.objects.filter(case=case).order_by('pk')[0].pk}",
    }
    pages = [
        *("", "runners/", "inbox/", "new/", "settings/people/", "settings/projects/", "settings/tokens/"),
        *(f"issues/{query}" for query in LIST_QUERIES),
        *(f"{place}/{part}" for place in ("ISSUE", "CLOSED", "CASE") for part in ("", "chart/")),
        *("CASE/advice/", "PROJECT/creeping/"),
        *("RUN/", "REVISION/", "FIX/"),
        *("PROJECT/revisions/", "PROJECT/conformance/", "PROJECT/compare/?before=OLDER&after=NEWER"),
    ]
    routes = [
        *("projects", "queues", "needs", "labels", "events", "people", "assignees", "tokens", "views"),
        *(f"issues{query}" for query in LIST_QUERIES[:3]),
        *(f"PROJECT/{part}" for part in ("revisions", "environments", "inbox", "sweeps", "drafts")),
        *(f"ISSUE/{part}" for part in ("cases", "runs", "events", "blockers", "reports", "outgoing", "trials")),
        *(f"REVISION/{part}" for part in ("runs", "builds", "changes", "compare/OLDER")),
        *(f"FIX/{part}" for part in ("fixed", "broken", "events")),
        *("CASE/runs", "CASE/runs?outcome=crash"),
    ]
    found = {}
    for name in [*(f"/{page}" for page in pages), *(f"/api/v1/{route}" for route in routes)]:
        found[name] = name
        for word, place in places.items():
            found[name] = found[name].replace(word, place)
    return found


def _credentials() -> dict[str, str]:
    person, browser = first_maintainer(), Client()
    browser.force_login(person)
    session = browser.cookies[settings.SESSION_COOKIE_NAME]
    return {"Cookie": f"{session.key}={session.value}", "Authorization": f"Bearer {add_api_token(person, 'reader')[1]}"}


class Runner:
    """Answers from the stories, through the real routes."""

    def __init__(self, url: str, stories: int) -> None:
        self._stories = stories
        headers = {"Authorization": f"Bearer {add_runner_token('synthetic')[1]}", "Content-Type": "application/json"}
        self._http = httpx.Client(base_url=f"{url}/api/runner/", headers=headers, trust_env=False, timeout=60)
        self.results, self.seconds_claiming, self.seconds_storing = 0, 0.0, 0.0

    def work(self, environment: Environment) -> bool:
        """Does one batch, and says whether there was one."""
        claimed = self._post("claim", Claim(runner="synthetic", installs_packages=True, environment=environment.pk))
        if claimed.status_code == httpx.codes.NO_CONTENT:
            return False
        self.seconds_claiming += claimed.elapsed.total_seconds()
        batch = Batch.model_validate_json(claimed.content)
        results = results_of(batch, self._stories)
        stored = self._post(f"leases/{batch.lease}/progress", Progress(results=results, finished=True))
        self.seconds_storing += stored.elapsed.total_seconds()
        self.results += len(results)
        return True

    def _post(self, route: str, message: Message) -> httpx.Response:
        return self._http.post(route, content=message.model_dump_json()).raise_for_status()


def _time_pushes(url: str, stories: int) -> dict[str, float]:
    """Planning, storing and reviewing, each with nothing else going on."""
    project, runner = Project.objects.all()[0], Runner(url, stories)
    with closing(Scheduler()) as scheduler:
        while not scheduler.is_idle():  # what an earlier measurement left
            scheduler.step()
            _drain(runner)
        runner, issues = Runner(url, stories), project.issues.count()

        def review() -> float:
            began = time.perf_counter()
            scheduler.review()
            return 1000 * (time.perf_counter() - began) / issues

        planning, reviewing = [], []
        while runner.results < FEWEST_TIMED:
            push_to(project)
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


def _drain(runner: Runner) -> None:
    for environment in Environment.objects.all():
        while runner.work(environment):
            pass
