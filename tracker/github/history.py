"""Upstream's part in an issue's history and blockers."""

from collections.abc import Sequence

from tracker.models import Blocker, Event, Issue, Outgoing
from tracker.policy.terms import Status
from tracker.text import clean

CLOSED_UPSTREAM = "closed_upstream"  # a blocker's reason


def note(issue: Issue, text: str, actor: str = "") -> None:
    issue.events.create(kind=Event.Kind.UPSTREAM, text=clean(text), actor=clean(actor, 200))


def flag_closed_upstream(issue: Issue, blockers: Sequence[Blocker]) -> list[Blocker]:
    """One more line for an issue that GitHub calls closed while its cases fail. The history tells of it once."""
    if issue.upstream_state != Issue.UpstreamState.CLOSED or all(each.reason != Status.FAILING for each in blockers):
        return []
    about_to_reopen = issue.outgoing.filter(state=Outgoing.State.PENDING, action=Outgoing.Action.REOPEN)
    if about_to_reopen.filter(issue__thread__closed_by_us=True).exists():
        return []
    text = "Closed upstream, but still failing here"
    if not issue.blockers.filter(reason=CLOSED_UPSTREAM).exists():
        note(issue, text)
    return [Blocker(issue=issue, reason=CLOSED_UPSTREAM, text=f"{text}.", action="Reopen it there, or close it here.")]
