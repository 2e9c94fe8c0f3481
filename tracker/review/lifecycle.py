"""Every change of an issue's state, each with its event in the history. The caller holds the issue's lock.

The project's webhook hears of every change. GitHub hears only of those that evidence brought about.
"""

from collections.abc import Sequence

from django.utils import timezone

from tracker.base.text import clean
from tracker.models import Case, CaseStatus, Event, Issue, Run
from tracker.review.outbox import announce, notify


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


def undo_close(issue: Issue, actor: str, *, disarmed: bool) -> Event:
    issue.reopened_by_person = disarmed
    _open(issue)
    return notify(issue.events.create(kind=Event.Kind.REOPENED, text=Event.CLOSING_UNDONE, actor=actor))


def note(issue: Issue, text: str, actor: str = "") -> None:
    """Add to the history something that happened upstream."""
    issue.events.create(kind=Event.Kind.UPSTREAM, text=clean(text), actor=clean(actor, 200))


def _open(issue: Issue) -> None:
    issue.state, issue.resolution, issue.closed_at = Issue.State.OPEN, "", None
    issue.fixed_from = issue.fixed_by = issue.duplicate_of = issue.streak = None
    issue.fixed_in = ""
    issue.save()
    _cite_evidence(issue)


def _cite_evidence(issue: Issue) -> None:
    """Keep the runs that the change rests on from being pruned."""
    uncited = Run.objects.filter(cited=False)
    uncited.filter(case__issue=issue, redundant=False).update(cited=True)
    uncited.filter(pk__in=CaseStatus.objects.filter(case__issue=issue).values("run")).update(cited=True)
