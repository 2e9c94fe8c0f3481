"""The ways in which an issue can need a person."""

from collections.abc import Set
from datetime import timedelta
from enum import StrEnum

from django.db.models import Count, Exists, F, OuterRef, Q
from django.utils import timezone

from tracker.models import Event, Issue, Revision
from tracker.policy.closing import Reason
from tracker.policy.terms import Status
from tracker.review.blockers import FOR_A_PERSON

STALE_AFTER = timedelta(days=3)
FAILING = (Status.FAILING, Status.FAILING_DIFFERENTLY)
TURNS = (Event.Kind.REGRESSED, Event.Kind.REOPENED, Event.Kind.WORSE, Event.Kind.BETTER, Event.Kind.CLOSED)
CANNOT_RUN = frozenset({Reason.NO_CASES, Reason.NO_REPRODUCER, Reason.NO_REFERENCE, Reason.NO_ENVIRONMENT})
# With only these left, every case passes and the last word is a person's.
LAST_WORD = (FOR_A_PERSON | {Reason.HELD}) - CANNOT_RUN - {Reason.UNAPPROVED}


class Need(StrEnum):
    """The most pressing first."""

    REGRESSED = "regressed"
    WORSE = "worse"
    CLOSED_UPSTREAM = "closed_upstream"
    APPROVAL = "approval"
    READY = "ready"
    NEVER_REPRODUCED = "never_reproduced"
    REPRODUCER = "reproducer"
    STALE = "stale"
    NEW = "new"


WORDS = {
    Need.REGRESSED: ("Regressed", "These passed, and now fail again."),
    Need.WORSE: ("Getting worse", "The error grew at the last change."),
    Need.CLOSED_UPSTREAM: ("Closed upstream, still failing", "The upstream issue is closed, but its cases fail here."),
    Need.APPROVAL: ("Waiting for approval", "A maintainer must read the code before it runs."),
    Need.READY: ("Ready to close", "Every case passes, but the last word is a person's."),
    Need.NEVER_REPRODUCED: ("Passes, never reproduced", "No revision that was tried fails, so nothing proves a fix."),
    Need.REPRODUCER: ("Needs a reproducer", "A case lacks a reproducer, or a place to run."),
    Need.STALE: ("Evidence gone stale", "Newer revisions have given no evidence."),
    Need.NEW: ("New", "Nobody has assigned or prioritised these."),
}


def needs_shown(issue: Issue, statuses: Set[str], *, fails: bool, stalled: bool) -> list[Need]:
    """From its standings, blockers and history. `needing` adds what its own fields and the clock say."""
    reasons = set(issue.blockers.values_list("reason", flat=True))
    turns = issue.events.filter(kind__in=TURNS).values_list("kind", "actor") if fails else ()
    regressed = worse = False
    for kind, actor in turns:
        came_back = kind == Event.Kind.REGRESSED or (kind == Event.Kind.REOPENED and not actor)
        regressed = came_back or (regressed and kind != Event.Kind.CLOSED)
        worse = kind == Event.Kind.WORSE or (worse and kind not in (Event.Kind.BETTER, Event.Kind.CLOSED))
    never_reproduced = reasons == {Status.NEVER_FAILED} and Status.FIXED not in statuses
    shown = {
        Need.REGRESSED: regressed,
        Need.WORSE: worse,
        Need.APPROVAL: Reason.UNAPPROVED in reasons,
        Need.READY: reasons and reasons <= LAST_WORD and not never_reproduced,
        Need.NEVER_REPRODUCED: never_reproduced,
        Need.REPRODUCER: reasons & CANNOT_RUN,
        Need.STALE: stalled or Status.NO_EVIDENCE in reasons,
    }
    return [need for need, holds in shown.items() if holds]


def needing(need: Need) -> Q:
    return Q(state=Issue.State.OPEN) & _condition(need)


def count_needs() -> dict[str, int]:
    counts = {f"needs_{need}": Count("pk", filter=_condition(need)) for need in Need}
    return dict(zip(Need, Issue.objects.filter(state=Issue.State.OPEN).aggregate(**counts).values(), strict=True))


def _condition(need: Need) -> Q:
    shown = Q(summary__needs__contains=f" {need} ")
    match need:
        case Need.CLOSED_UPSTREAM:
            return Q(summary__failing__gt=0, upstream_state=Issue.UpstreamState.CLOSED, is_pull_request=False)
        case Need.APPROVAL:
            return shown | Q(pull_head__isnull=False) & (Q(approved_head=None) | ~Q(approved_head=F("pull_head")))
        case Need.STALE:
            newer = Revision.objects.filter(
                project=OuterRef("project"), position__isnull=False, seen_at__gt=OuterRef("evidence_at")
            )
            return shown | Q(evidence_at__lt=timezone.now() - STALE_AFTER, is_pull_request=False) & Q(Exists(newer))
        case Need.NEW:
            return Q(assignee=None, priority=Issue.Priority.NONE)
    return shown
