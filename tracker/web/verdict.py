"""An issue's verdict in a sentence, and its blockers in groups."""

from collections import defaultdict
from typing import NamedTuple

from tracker.models import Blocker, Event, Issue, Standing
from tracker.policy.closing import Reason
from tracker.policy.terms import Status
from tracker.text import count
from tracker.web.remedies import Remedy, group_remedies, remedies

SHOWN, FOLDED = 3, 40  # of each group's blockers

# What is said of one case, and of several. The most telling first.
OF_CASES: dict[str, tuple[str, str]] = {
    Status.FAILING: ("fails", "fail"),
    Reason.TEST_CHANGED: ("still fails its old test", "still fail their old tests"),
    Reason.REPRODUCER_CHANGED: ("still fails its old reproducer", "still fail their old reproducers"),
    Status.FAILING_DIFFERENTLY: ("fails in another way", "fail in another way"),
    Reason.UNAPPROVED: ("waits for approval", "wait for approval"),
    Reason.NO_REPRODUCER: ("has no reproducer", "have no reproducer"),
    Reason.NO_REFERENCE: ("has no expected outputs", "have no expected outputs"),
    Reason.NO_ENVIRONMENT: ("has nowhere to run", "have nowhere to run"),
    Status.NO_EVIDENCE: ("gave no evidence", "gave no evidence"),
    Reason.TOLERANCE_CHANGED: ("passes under a changed tolerance", "pass under a changed tolerance"),
    Status.UNPROVEN: ("may only have been loosened", "may only have been loosened"),
    Status.CONTROL_PASSED: ("no longer fails where it once did", "no longer fail where they once did"),
    Status.NO_CONTROL: ("has no control", "have no control"),
    Status.NEVER_FAILED: ("passes but was never reproduced", "pass but were never reproduced"),
    Status.OVER_BUDGET: ("ran out of time", "ran out of time"),
    Status.AWAITING_BUILDS: ("waits for builds", "wait for builds"),
    Reason.BEHIND: ("has yet to run on a newer revision", "have yet to run on a newer revision"),
    Status.UNTESTED: ("has not run yet", "have not run yet"),
    Status.CHECKING: ("passes and is being checked", "pass and are being checked"),
}
OF_THE_ISSUE: dict[str, str] = {
    Reason.PULL_REQUEST: "it is a pull request",
    Reason.HELD: "it is on hold",
    Reason.REOPENED_BY_PERSON: "a person reopened it",
    Reason.NO_CASES: "it has no case",
}
ORDER = {reason: rank for rank, reason in enumerate([*OF_THE_ISSUE, *OF_CASES])}


class Entry(NamedTuple):
    blocker: Blocker
    remedies: list[Remedy]


class Group(NamedTuple):
    clause: str
    shown: list[Entry]
    folded: list[Entry]
    more: int  # than are shown
    remedies: list[Remedy]  # for all of them at once


class Verdict(NamedTuple):
    sentence: str
    groups: list[Group]


def verdict_of(issue: Issue, reader: object) -> Verdict:
    if not issue.is_open:
        return Verdict(_how_it_closed(issue), [])
    by_reason = defaultdict(list)
    for blocker in issue.blockers.select_related("environment"):
        by_reason[blocker.reason].append(blocker)
    standings = Standing.objects.filter(case__issue=issue).values_list("case", "environment", "run")
    runs: dict[object, int | None] = {(case, environment): run for case, environment, run in standings}
    groups = []
    for reason in sorted(by_reason, key=lambda reason: ORDER.get(reason, len(ORDER))):
        blockers = by_reason[reason]
        entries = [
            Entry(each, remedies(each, issue, runs.get((each.case_id, each.environment_id)), reader))
            for each in blockers[: SHOWN + FOLDED]
        ]
        for_all = group_remedies(reason, issue, reader) if len(blockers) > SHOWN else []
        more = max(len(blockers) - SHOWN, 0)
        groups.append(Group(_clause(reason, blockers), entries[:SHOWN], entries[SHOWN:], more, for_all))
    return Verdict(_why_open([group.clause for group in groups]), groups)


def _how_it_closed(issue: Issue) -> str:
    event = issue.events.filter(kind=Event.Kind.CLOSED).last()
    if event and event.actor:
        return f"{event.text} ({event.actor})"
    if issue.resolution != Issue.Resolution.FIXED:
        return event.text if event else f"Closed as {issue.get_resolution_display()}"
    # Not the event's words: the branch may have been rewritten under the fix since.
    required = Standing.objects.filter(case__issue=issue, required=True)
    environments = sorted(set(required.values_list("environment__name", flat=True)))
    return f"Fixed by {issue.fixed_text}" + (f", confirmed on {', '.join(environments)}" if environments else "")


def _clause(reason: str, blockers: list[Blocker]) -> str:
    if reason in OF_THE_ISSUE:
        return OF_THE_ISSUE[reason]
    cases = len({blocker.case_id for blocker in blockers})
    return f"{count(cases, 'case')} {OF_CASES.get(reason, ('is in doubt', 'are in doubt'))[cases != 1]}"


def _why_open(clauses: list[str]) -> str:
    if not clauses:
        return "Weighing the evidence…"
    if len(clauses) > SHOWN:
        clauses = [*clauses[: SHOWN - 1], f"for {count(len(clauses) - SHOWN + 1, 'other reason')}"]
    return "Not closing because " + " and ".join(filter(None, [", ".join(clauses[:-1]), clauses[-1]]))
