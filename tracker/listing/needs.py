"""The ways in which an issue can need a person."""

from datetime import timedelta
from enum import StrEnum

from django.db.models import Exists, F, OuterRef, Q
from django.utils import timezone

from tracker.models import Blocker, Event, Issue, Revision, Standing
from tracker.policy.closing import Reason
from tracker.policy.terms import Status
from tracker.review.blockers import FOR_A_PERSON

STALE_AFTER = timedelta(days=3)
FAILING = (Status.FAILING, Status.FAILING_DIFFERENTLY)
CANNOT_RUN = frozenset({Reason.NO_CASES, Reason.NO_REPRODUCER, Reason.NO_ENVIRONMENT})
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


def has_standing(**conditions: object) -> Q:
    return Q(Exists(Standing.objects.filter(case__issue=OuterRef("pk"), **conditions)))


def needing(need: Need) -> Q:
    return Q(state=Issue.State.OPEN) & _condition(need)


def _condition(need: Need) -> Q:
    fails = has_standing(required=True, status__in=FAILING)
    match need:
        case Need.REGRESSED:
            returned = Q(kind=Event.Kind.REGRESSED) | Q(kind=Event.Kind.REOPENED, actor="")
            return fails & _happened(returned, since=[Event.Kind.CLOSED])
        case Need.WORSE:
            return fails & _happened(Q(kind=Event.Kind.WORSE), since=[Event.Kind.BETTER, Event.Kind.CLOSED])
        case Need.CLOSED_UPSTREAM:
            return fails & Q(upstream_state=Issue.UpstreamState.CLOSED, is_pull_request=False)
        case Need.APPROVAL:
            new_head = Q(pull_head__isnull=False) & (Q(approved_head=None) | ~Q(approved_head=F("pull_head")))
            return _blocked(Q(reason=Reason.UNAPPROVED)) | new_head
        case Need.READY:
            ready = _blocked(Q(reason__in=LAST_WORD - {Status.NEVER_FAILED})) | has_standing(status=Status.FIXED)
            return ready & _blocked_only(LAST_WORD)
        case Need.NEVER_REPRODUCED:
            return _blocked_only(frozenset({Status.NEVER_FAILED})) & ~has_standing(status=Status.FIXED)
        case Need.REPRODUCER:
            return _blocked(Q(reason__in=CANNOT_RUN))
        case Need.STALE:
            newer = Revision.objects.filter(
                project=OuterRef("project"), position__isnull=False, seen_at__gt=OuterRef("evidence_at")
            )
            outdated = Q(Exists(newer), is_pull_request=False, evidence_at__lt=timezone.now() - STALE_AFTER)
            return outdated | _blocked(Q(reason=Status.NO_EVIDENCE)) | has_standing(stalled_on__isnull=False)
        case Need.NEW:
            return Q(assignee=None, priority=Issue.Priority.NONE)


def _blocked(condition: Q) -> Q:
    return Q(Exists(Blocker.objects.filter(condition, issue=OuterRef("pk"))))


def _blocked_only(reasons: frozenset[str]) -> Q:
    return _blocked(Q(reason__in=reasons)) & ~_blocked(~Q(reason__in=reasons))


def _happened(condition: Q, since: list[Event.Kind]) -> Q:
    overtaken = Event.objects.filter(issue=OuterRef("issue"), kind__in=since, pk__gt=OuterRef("pk"))
    return Q(Exists(Event.objects.filter(condition, ~Exists(overtaken), issue=OuterRef("pk"))))
