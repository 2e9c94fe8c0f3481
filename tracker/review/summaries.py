"""An issue's summary: how it fares, how grave its failure is, and why it needs a person.

It is worked out and stored whenever the issue changes, so that a list reads one row for each issue.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from enum import StrEnum
from typing import Any, NamedTuple, TypeVar

from django.db.models import Count, Exists, F, Max, OuterRef, Q, Subquery, prefetch_related_objects
from django.utils import timezone

from tracker.models import Blocker, Case, CaseStatus, Event, Issue, Revision, Run, Summary
from tracker.models.fields import across
from tracker.policy.causes import CAUSES
from tracker.policy.closing import Reason
from tracker.policy.types import Status
from tracker.review.blockers import FOR_A_PERSON
from tracker.review.findings import concluded, shown_diagnosis
from tracker.review.points import Point, badness, evidence, points_of
from workers.harness.summary import GRAVEST_FIRST, ROUNDING, UNEXPLAINED
from workers.protocol import FAILURES, Outcome

FAILING = (Status.FAILING, Status.FAILING_DIFFERENTLY)
MOST_PAST_ERRORS = 20
TREND_REVISIONS = 16
NEWEST_RUNS = 120

LOOKS_LIKE_ROUNDING = "looks like rounding"
ROUNDING_REACH = 1e-3  # the largest relative difference; about one step of float16 or TF32
# A crash is gravest. An exception or a time-out at least says that it failed, but wrong numbers do not.
MILDEST_FIRST = (
    *(ROUNDING, LOOKS_LIKE_ROUNDING, Outcome.TIMEOUT, Outcome.ERROR),
    *(label for label in reversed(GRAVEST_FIRST) if label != ROUNDING),
    *(Outcome.SHAPE, Outcome.CRASH),
)
RANKS: dict[str, int] = {name: rank for rank, name in enumerate(MILDEST_FIRST, 1)}

STALE_AFTER = timedelta(days=3)
# The events that set or clear the marks of having regressed and of getting worse.
MARKING_EVENTS = (Event.Kind.REGRESSED, Event.Kind.REOPENED, Event.Kind.WORSE, Event.Kind.BETTER, Event.Kind.CLOSED)
CANNOT_RUN = frozenset({Reason.NO_CASES, Reason.NO_REPRODUCER, Reason.NO_REFERENCE, Reason.NO_ENVIRONMENT})
# With only these blockers left, every case passes, and a person must decide.
FOR_A_PERSON_TO_CLOSE = (FOR_A_PERSON | {Reason.HELD}) - CANNOT_RUN - {Reason.UNAPPROVED}


# The ways in which an issue can need a person.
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


NEED_WORDS = {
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


WRITTEN = [field.name for field in Summary._meta.fields if not field.primary_key]
SHOWN_OF_A_RUN = (
    *("outcome", "reason", "error_type", "diagnosis", "diagnosis_text", "epoch", "environment"),
    *("mismatched", "mismatch_percent", "max_abs_diff", "max_rel_diff", "cosine", "snr_db"),
)
SHOWN = ("case", "status", "required", "flaky", "stalled_on", *across(["run"], SHOWN_OF_A_RUN))

Item = TypeVar("Item")


class CaseRow(NamedTuple):
    id: int
    name: str
    waived: bool
    reported: dict[str, Any]
    operators: str | None


def summarise(issues: Sequence[Issue]) -> list[Summary]:
    """The stored summary of each, or an empty one before its first review."""
    prefetch_related_objects(issues, "summary")
    return [getattr(issue, "summary", None) or Summary(issue=issue) for issue in issues]


def store_summary(issue: Issue) -> None:
    store_summaries([issue])


def store_summaries(issues: Sequence[Issue]) -> None:
    """The caller holds their locks. Many take no more queries than one."""
    ours = {"case__issue__in": issues}
    rows = CaseStatus.objects.filter(**ours).order_by("case", "environment").select_related("run").only(*SHOWN)
    statuses = _grouped((each.issue, each) for each in rows.annotate(issue=F("case__issue")))
    _overrule_symptoms([each for some in statuses.values() for each in some])
    columns = ("pk", "name", "waived", "reported", "reproducer__operators")
    cases = _rows(Case.objects.filter(issue__in=issues).values_list("issue", *columns), CaseRow)
    # So that a bug is still found by its error once it is fixed.
    failures = Run.objects.filter(**ours, redundant=False, voided=False, outcome__in=FAILURES)
    past = _rows(failures.values_list("case__issue", "error_type", "reason").annotate(last=Max("pk")).order_by("-last"))
    blockers = _grouped(Blocker.objects.filter(issue__in=issues).values_list("issue", "reason"))
    marking = Event.objects.filter(issue__in=issues, kind__in=MARKING_EVENTS)
    events = _rows(marking.values_list("issue", "kind", "actor", "text"))
    summaries = [Summary(issue_id=issue.pk) for issue in issues]
    for summary in summaries:
        pk = summary.issue_id
        _add_reports(summary, cases[pk], ran={each.case_id for each in statuses[pk] if each.run})
        if required := [each for each in statuses[pk] if each.required]:
            _add_runs(summary, required)
        _add_search_text(summary, cases[pk], [each.run for each in statuses[pk] if each.run], past[pk])
        needs = _needs_of(set(blockers[pk]), statuses[pk], events[pk] if summary.failing else [])
        summary.needs = f" {' '.join(needs)} "
    points = _newest_points([summary.lead_case for summary in summaries if summary.lead_case])
    for summary in summaries:
        summary.trend = _trend_of(points[summary.lead_case or 0])
    Summary.objects.bulk_create(summaries, update_conflicts=True, unique_fields=["issue"], update_fields=WRITTEN)


def _overrule_symptoms(statuses: Sequence[CaseStatus]) -> None:
    """Gives their runs, which are not saved, the diagnosis that pages show."""
    runs = [(each.case_id, each.run) for each in statuses if each.run and each.run.diagnosis]
    experiments = concluded().filter(case__in={case for case, _ in runs}, label__in=CAUSES)
    by_case = _grouped((each.case_id, each) for each in experiments)
    for case, run in runs:
        run.diagnosis = shown_diagnosis(run, by_case[case]).label


def _grouped(pairs: Iterable[tuple[int, Item]]) -> dict[int, list[Item]]:
    found = defaultdict(list)
    for key, item in pairs:
        found[key].append(item)
    return found


def _rows(rows: Iterable[tuple[Any, ...]], make: Callable[..., Any] = lambda *row: row) -> dict[int, list[Any]]:
    """By their first column."""
    return _grouped((issue, make(*rest)) for issue, *rest in rows)


def _add_reports(summary: Summary, cases: Sequence[CaseRow], ran: set[int]) -> None:
    """Until a case has run, its report says how grave it is."""
    for case in (each for each in cases if not each.waived):
        summary.cases += 1
        if case.id not in ran and "kind" in case.reported:
            figures = case.reported.get("max_abs_diff"), case.reported.get("max_rel_diff")
            _note_failure(summary, severity(case.reported["kind"], "", *figures), "")


def _add_runs(summary: Summary, statuses: Sequence[CaseStatus]) -> None:
    runs = [each.run for each in statuses if each.run]
    summary.passing = len({each.case_id for each in statuses} - {each.case_id for each in statuses if not each.passes})
    summary.failing = len({each.case_id for each in statuses if each.status in FAILING})
    summary.flaky = any(each.flaky for each in statuses)
    summary.mismatch_percent = max(map(_mismatch_percent, runs), key=badness, default=None)
    summary.max_abs_diff = max((run.worst_diff for run in runs), key=badness, default=None)
    summary.cosine = min((run.cosine for run in runs if run.cosine is not None), default=None)
    summary.snr_db = min((run.snr_db for run in runs if run.snr_db is not None), default=None)
    lead = max(
        statuses, key=lambda each: (_severity_of(each), badness(each.run.mismatch_percent if each.run else None))
    )
    summary.lead_case = lead.case_id
    summary.lead_outcome = lead.run.outcome if lead.run else ""
    _note_failure(summary, _severity_of(lead), lead.run.diagnosis if lead.run else "")


def _mismatch_percent(run: Run) -> float | None:
    """A pass by cosine has elements beyond rtol and atol, but no mismatch."""
    return 0.0 if run.outcome == Outcome.PASS and run.mismatch_percent else run.mismatch_percent


def _add_search_text(
    summary: Summary, cases: Sequence[CaseRow], runs: Sequence[Run], past: Sequence[tuple[str, str, int]]
) -> None:
    names: list[str | None] = []
    errors: list[str | None] = []
    for case in cases:
        names += case.name, case.operators, case.reported.get("kind"), case.reported.get("error_type")
        errors.append(case.reported.get("message"))
    for run in runs:
        names += run.outcome, run.diagnosis, run.error_type
        errors.append(run.reason)
    for error_type, reason, _ in past[:MOST_PAST_ERRORS]:
        names.append(error_type)
        errors.append(reason)
    summary.names, summary.errors = ("\n".join(dict.fromkeys(filter(None, lines))) for lines in (names, errors))


def _note_failure(summary: Summary, rank: int, diagnosis: str) -> None:
    if rank > summary.severity:
        summary.severity = rank
        summary.diagnosis = LOOKS_LIKE_ROUNDING if rank == RANKS[LOOKS_LIKE_ROUNDING] else diagnosis


def _severity_of(status: CaseStatus) -> int:
    if status.status not in FAILING:
        return 0
    run = status.run or Run()
    return severity(run.outcome, run.diagnosis, run.worst_diff, run.max_rel_diff)


def severity(outcome: str, diagnosis: str, max_abs_diff: float | str | None, max_rel_diff: float | str | None) -> int:
    """How grave a failure is, from 1 up. A mismatch percent would mislead: rounding can touch every element."""
    if outcome in RANKS:
        return RANKS[outcome]
    if diagnosis in GRAVEST_FIRST:
        return RANKS[diagnosis]
    if diagnosis in CAUSES:
        return RANKS[UNEXPLAINED]
    # All that printed figures can suggest. A difference of exactly 1 is more likely a wrong index.
    small = 0 < float(max_rel_diff or 0) <= ROUNDING_REACH and max_abs_diff != 1
    return RANKS[LOOKS_LIKE_ROUNDING if outcome == Outcome.MISMATCH and small else UNEXPLAINED]


def _newest_points(cases: Sequence[int]) -> dict[int, list[Point]]:
    """By case, from its newest runs."""
    runs = evidence(with_crossings=True)
    oldest = runs.filter(case=OuterRef("pk")).order_by("-pk").values("pk")[NEWEST_RUNS - 1 : NEWEST_RUNS]
    newest = Q(pk__in=[])
    for case, run in Case.objects.filter(pk__in=cases).values_list("pk", Subquery(oldest)):
        newest |= Q(case=case, pk__gte=run or 0)
    return _grouped((point.case, point) for point in points_of(runs.filter(newest)))


def _trend_of(newest: Sequence[Point]) -> list[float | None]:
    """The newest revisions, oldest first: None for no evidence, -1 for a pass, or a share of the worst mismatch."""
    worst: dict[int, Point] = {}
    for point in newest:
        worst[point.revision] = max(point, worst.get(point.revision, point), key=Point.severity)
    points = list(worst.values())[-TREND_REVISIONS:]
    sizes = [point.mismatch_percent or math.inf for point in points]
    largest = max(filter(math.isfinite, sizes), default=1.0)
    shares = [round(size / largest, 2) if math.isfinite(size) else 1.0 for size in sizes]
    return [
        share if point.failed else -1 if point.is_evidence else None
        for point, share in zip(points, shares, strict=True)
    ]


def _needs_of(reasons: set[str], statuses: Sequence[CaseStatus], events: Sequence[tuple[str, str, str]]) -> list[Need]:
    """What its statuses, blockers and history show. `needing` adds what its fields and the clock say."""
    regressed = worse = False
    for kind, actor in _without_undone_closes(events):
        came_back = kind == Event.Kind.REGRESSED or (kind == Event.Kind.REOPENED and not actor)
        regressed = came_back or (regressed and kind != Event.Kind.CLOSED)
        worse = kind == Event.Kind.WORSE or (worse and kind not in (Event.Kind.BETTER, Event.Kind.CLOSED))
    never_reproduced = reasons == {Status.NEVER_FAILED} and all(each.status != Status.FIXED for each in statuses)
    shown = {
        Need.REGRESSED: regressed,
        Need.WORSE: worse,
        Need.APPROVAL: Reason.UNAPPROVED in reasons,
        Need.READY: reasons and reasons <= FOR_A_PERSON_TO_CLOSE and not never_reproduced,
        Need.NEVER_REPRODUCED: never_reproduced,
        Need.REPRODUCER: reasons & CANNOT_RUN,
        Need.STALE: any(each.stalled_on_id for each in statuses) or Status.NO_EVIDENCE in reasons,
    }
    return [need for need, holds in shown.items() if holds]


def _without_undone_closes(marking: Sequence[tuple[str, str, str]]) -> list[tuple[str, str]]:
    """Each one's kind and actor. A close that was undone is left out, so it clears no mark."""
    events: list[tuple[str, str]] = []
    last_close = None
    for kind, actor, text in marking:
        if text == Event.CLOSING_UNDONE and last_close is not None:
            del events[last_close]
            last_close = None
        else:
            last_close = len(events) if kind == Event.Kind.CLOSED else last_close
            events.append((kind, actor))
    return events


def needing(need: Need) -> Q:
    """A filter for the open issues with that need."""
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
