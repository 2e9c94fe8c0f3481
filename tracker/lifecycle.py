"""Every change of an issue's state, each with its line in the history. The caller holds the issue's lock."""

from collections.abc import Sequence

from django.utils import timezone

from tracker.github.outbox import announce
from tracker.models import Case, Event, Issue, Run, Standing
from tracker.notifications.messages import notify


def close_as_fixed(issue: Issue, environments: Sequence[str]) -> Event:
    text = f"Fixed by {issue.fixed_text}, confirmed on {', '.join(environments)}"
    return announce(close(issue, Issue.Resolution.FIXED, text))


def close(issue: Issue, resolution: str, text: str, actor: str = "") -> Event:
    issue.state, issue.resolution, issue.closed_at = Issue.State.CLOSED, resolution, timezone.now()
    issue.reopened_by_person = False
    issue.save()
    _cite_evidence(issue)
    return notify(issue.events.create(kind=Event.Kind.CLOSED, text=text, actor=actor, revision=issue.fixed_by))


def reopen_as_regressed(issue: Issue, run: Run | None, cause: str = "it fails again") -> Event:
    cause = f"broken by {issue.broken_text}" if issue.broken_by else cause
    _open(issue)
    event = issue.events.create(kind=Event.Kind.REOPENED, text=f"Reopened: {cause}", run=run, revision=issue.broken_by)
    return announce(notify(event))


def reopen_with_pull_request(issue: Issue) -> Event:
    _open(issue)
    return notify(issue.events.create(kind=Event.Kind.REOPENED, text="Reopened with its pull request"))


def reopen_for_case(issue: Issue, case: Case) -> Event:
    _open(issue)
    return notify(issue.events.create(kind=Event.Kind.REOPENED, text=f"Reopened: {case} was added"))


def reopen_by_person(issue: Issue, text: str, actor: str) -> Event:
    issue.reopened_by_person = issue.needs_review = issue.needs_whole_review = True
    _open(issue)
    return notify(issue.events.create(kind=Event.Kind.REOPENED, text=text, actor=actor))


def _open(issue: Issue) -> None:
    issue.state, issue.resolution, issue.closed_at = Issue.State.OPEN, "", None
    issue.fixed_from = issue.fixed_by = issue.duplicate_of = issue.streak = None
    issue.save()
    _cite_evidence(issue)


def _cite_evidence(issue: Issue) -> None:
    uncited = Run.objects.filter(cited=False)
    uncited.filter(case__issue=issue, redundant=False).update(cited=True)
    uncited.filter(pk__in=Standing.objects.filter(case__issue=issue).values("run")).update(cited=True)
