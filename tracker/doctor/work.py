"""Whether work moves: revisions are read, issues are reviewed, and jobs have somewhere to run."""

import time
from collections.abc import Iterator
from datetime import timedelta

from django.conf import settings
from django.utils import timezone
from django.utils.timesince import timesince

from tracker.doctor.findings import Finding, Level, quoted
from tracker.models import Issue, Project, Runner
from tracker.scheduling import fleet
from tracker.text import count

POLL_GRACE = timedelta(minutes=2)
SECONDS_TO_WATCH = 3.0


def check_projects() -> Iterator[Finding]:
    projects = Project.objects.all()
    if not projects:
        yield Finding(Level.WARNING, "projects", "There is none.", "Add one with `allclose project add`.")
    for project in projects:
        if project.poll_error:
            remedy = f"Let the server read it, then run `allclose verify {project}`."
            yield Finding(Level.BROKEN, f"project {project}", f"At its last poll: {quoted(project.poll_error)}", remedy)
        else:
            yield Finding(Level.OK, f"project {project}", f"Its newest revision is {project.head}.")


def check_scheduler() -> Iterator[Finding]:
    """A scheduler leaves no heartbeat, so it is judged by its work."""
    if not settings.REDIS_URL:
        if any(runner.is_live for runner in Runner.objects.all()):
            yield Finding(Level.OK, "scheduler", "`allclose serve` or `verify` runs, or has just ended.")
        else:
            yield Finding(Level.OK, "scheduler", "None runs. Work waits for `allclose serve` or `verify`.")
    elif not Project.objects.exists():
        yield Finding(Level.UNCHECKED, "scheduler", "With no project, it has no work to be judged by.")
    elif neglect := _overdue_polls() or _stuck_reviews():
        remedy = "Start `allclose scheduler`, or `allclose serve` without --no-scheduler. If one runs, read its log."
        yield Finding(Level.BROKEN, "scheduler", f"None seems to run: {neglect}.", remedy)
    else:
        yield Finding(Level.OK, "scheduler", "No poll or review is overdue.")


def check_runners() -> Iterator[Finding]:
    if not settings.REDIS_URL:
        yield Finding(Level.OK, "runners", "`allclose serve` and `verify` bring their own.")
        return
    for queue in fleet.queues():
        name = f"{queue.environment.project}/{queue.environment}"
        subject, waiting = f"runners of {name}", f"{count(queue.waiting, 'job')} waiting"
        if not queue.offers:
            remedy = (
                f"Start `allclose runner --server URL {name}`, "
                f"or run `allclose env set {name.replace('/', ' ')} --retire`."
            )
            yield Finding(Level.BROKEN, subject, f"None is live; {waiting}.", remedy)
        elif queue.slots:
            names = ", ".join(str(offer.runner) for offer in queue.offers if not offer.out_of_service)
            yield Finding(Level.OK, subject, f"{count(queue.slots, 'slot')} on {names}; {waiting}.")
        for offer in queue.offers:
            if offer.out_of_service:
                text = f"{offer.runner} is out of service: {quoted(offer.out_of_service)}"
                remedy = "Mend that machine. The runner comes back by itself once its probe passes."
                yield Finding(Level.WARNING if queue.slots else Level.BROKEN, subject, text, remedy)


def _overdue_polls() -> str:
    """Only if every project's is: one may be behind another's long fetch."""
    now = timezone.now()
    polls = [(each.polled_at, timedelta(seconds=each.poll_seconds)) for each in Project.objects.all() if each.polled_at]
    if not polls or any(now - at < interval + POLL_GRACE for at, interval in polls):
        return ""
    return f"no project has been polled for {timesince(max(at for at, _ in polls), depth=1)}"


def _stuck_reviews() -> str:
    due = Issue.objects.filter(needs_review=True).values_list("pk", "evidence_at")
    first, deadline = set(due), time.monotonic() + SECONDS_TO_WATCH
    while first and first <= set(due.all()):
        if time.monotonic() > deadline:
            return f"of {count(len(first), 'issue')} due for review, none got one in {SECONDS_TO_WATCH:g} seconds"
        time.sleep(0.1)
    return ""
