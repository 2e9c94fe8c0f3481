"""An issue's verdict in a sentence, its blockers in groups, and the buttons that clear each blocker."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from typing import Literal, NamedTuple

from django.urls import reverse

from tracker.base.text import count
from tracker.models import Blocker, CaseStatus, Event, Issue
from tracker.policy.closing import Reason
from tracker.policy.types import Status
from tracker.review.blockers import MEND_OR_ACCEPT, WAIT
from tracker.review.waiting import explain_waits
from tracker.security.access import Ability, may
from tracker.web.tags import link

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
    Reason.OWN_REFERENCE: ("is compared only with itself", "are compared only with themselves"),
    Status.UNPROVEN: ("may only have been loosened", "may only have been loosened"),
    Status.CONTROL_PASSED: ("no longer fails where it once did", "no longer fail where they once did"),
    Status.NO_CONTROL: ("has no control", "have no control"),
    Status.NEVER_FAILED: ("passes but was never reproduced", "pass but were never reproduced"),
    Reason.UNRELEASED: ("passes only in a pre-release", "pass only in a pre-release"),
    Reason.AWAITS_NIGHTLY: ("has yet to pass on a nightly", "have yet to pass on a nightly"),
    Reason.FAILURE_DROPPED: ("failed on a pre-release that is gone", "failed on a pre-release that is gone"),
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


class Button(NamedTuple):
    label: str
    route: str  # whose first word says what it is about: the issue, the case, the run or the project
    ability: Ability = Ability.TRIAGE
    how: Literal["post", "link"] = "post"
    fields: tuple[tuple[str, str], ...] = ()


class Remedy(NamedTuple):
    """A button that clears a blocker, with the address that it leads to."""

    button: Button
    url: str


class Entry(NamedTuple):
    blocker: Blocker
    remedies: list[Remedy]


class Group(NamedTuple):
    """The blockers that have one reason."""

    clause: str
    shown: list[Entry]
    folded: list[Entry]
    more: int  # than are shown
    remedies: list[Remedy]  # for all of them at once


class Verdict(NamedTuple):
    sentence: str
    groups: list[Group]


def _close_as(resolution: Issue.Resolution) -> Button:
    return Button(f"Close as {resolution.label}", "issue-close", fields=(("resolution", resolution.value),))


RUN_AGAIN = Button("Run again", "case-recheck")
WAIVE = Button("Waive", "case-waive")
SEE_RUN = Button("See the run", "run", Ability.READ, "link")
SEE_BUILDS = Button("See the builds", "project-revisions", Ability.READ, "link")
SETTINGS = Button("Project settings", "project-settings", Ability.CONFIGURE, "link")
APPROVE = Button("Read and approve", "issue-approval", Ability.APPROVE, "link")
NOT_REPRODUCIBLE = _close_as(Issue.Resolution.NOT_REPRODUCIBLE)
FIXED = _close_as(Issue.Resolution.FIXED)
TOLERANCE_ACCEPTED = _close_as(Issue.Resolution.TOLERANCE_ACCEPTED)
ACCEPT = Button("Accept as the bug", "run-accept")

BUTTONS: dict[str, list[Button]] = {
    Reason.NO_CASES: [Button("Add a case", "issue-new-case", how="link")],
    Reason.HELD: [Button("Release the hold", "issue-hold", fields=(("undo", "yes"),))],
    Reason.REOPENED_BY_PERSON: [Button("Re-arm", "issue-rearm")],
    Reason.PULL_REQUEST: [APPROVE],
    Reason.NO_REPRODUCER: [Button("Attach a reproducer", "case-form", how="link"), WAIVE],
    Reason.NO_REFERENCE: [Button("Attach a reproducer", "case-form", how="link"), RUN_AGAIN, WAIVE],
    Reason.UNAPPROVED: [APPROVE],
    Reason.NO_ENVIRONMENT: [SETTINGS],
    Reason.BEHIND: [RUN_AGAIN, SEE_BUILDS],
    Reason.TOLERANCE_CHANGED: [TOLERANCE_ACCEPTED, Button("Change the tolerance", "case", how="link")],
    Reason.OWN_REFERENCE: [Button("Give another reference", "case-form", how="link"), FIXED],
    Reason.TEST_CHANGED: [SEE_RUN, TOLERANCE_ACCEPTED],
    Reason.REPRODUCER_CHANGED: [SEE_RUN, TOLERANCE_ACCEPTED],
    Status.UNPROVEN: [SEE_RUN, RUN_AGAIN, FIXED],
    Status.UNTESTED: [SEE_BUILDS],
    Status.NO_EVIDENCE: [SEE_RUN, RUN_AGAIN, WAIVE],
    Status.FAILING: [SEE_RUN],
    Status.FAILING_DIFFERENTLY: [SEE_RUN, ACCEPT],
    Status.AWAITING_BUILDS: [SETTINGS],
    Reason.UNRELEASED: [FIXED],
    Reason.AWAITS_NIGHTLY: [FIXED],
    Reason.FAILURE_DROPPED: [SETTINGS, FIXED],
    Status.OVER_BUDGET: [RUN_AGAIN, FIXED],
    Status.CONTROL_PASSED: [RUN_AGAIN, NOT_REPRODUCIBLE],
    Status.NO_CONTROL: [RUN_AGAIN, SEE_BUILDS, FIXED],
    Status.NEVER_FAILED: [Button("Name a failing revision", "case-form", how="link"), NOT_REPRODUCIBLE],
}


def verdict_of(issue: Issue, reader: object) -> Verdict:
    if not issue.is_open:
        return Verdict(_how_it_closed(issue), [])
    by_reason = defaultdict(list)
    for blocker in issue.blockers.select_related("environment"):
        by_reason[blocker.reason].append(blocker)
    statuses = CaseStatus.objects.filter(case__issue=issue).values_list("case", "environment", "run")
    runs: dict[object, int | None] = {(case, environment): run for case, environment, run in statuses}
    groups = []
    for reason in sorted(by_reason, key=lambda reason: ORDER.get(reason, len(ORDER))):
        blockers = by_reason[reason]
        entries = [
            Entry(each, remedies_for(each, issue, runs.get((each.case_id, each.environment_id)), reader))
            for each in blockers[: SHOWN + FOLDED]
        ]
        for_all = _remedies_for_all(reason, issue, reader) if len(blockers) > SHOWN else []
        more = max(len(blockers) - SHOWN, 0)
        groups.append(Group(_clause(reason, blockers), entries[:SHOWN], entries[SHOWN:], more, for_all))
    explain_waits(issue.project, chain(*by_reason.values()))  # only now, since the stored action decides the buttons
    return Verdict(_why_open([group.clause for group in groups]), groups)


def _how_it_closed(issue: Issue) -> str:
    event = issue.events.filter(kind=Event.Kind.CLOSED).last()
    if event and event.actor:
        return f"{event.text} ({event.actor})"
    if issue.resolution != Issue.Resolution.FIXED:
        return event.text if event else f"Closed as {issue.get_resolution_display()}"
    required = CaseStatus.objects.filter(case__issue=issue, required=True)
    if event and not required.exclude(status__in=[Status.NEVER_FAILED, Status.UNTESTED]).exists():
        return event.text  # where it failed has been retired or deleted, and the others confirm nothing
    # Not the event's words: the branch may have been rewritten under the fix since.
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


def remedies_for(blocker: Blocker, issue: Issue, run: int | None, reader: object) -> list[Remedy]:
    has_nothing_to_approve = blocker.reason == Reason.PULL_REQUEST and issue.pull_head_id == issue.approved_head_id
    if blocker.action == WAIT or has_nothing_to_approve:
        return []
    buttons = [each for each in BUTTONS.get(blocker.reason, []) if each != ACCEPT or blocker.action == MEND_OR_ACCEPT]
    return _offer(buttons, issue, reader, {"case": blocker.case_id, "run": blocker.run_id or run})


def _remedies_for_all(reason: str, issue: Issue, reader: object) -> list[Remedy]:
    for_all = {
        RUN_AGAIN: Button("Run all again", "issue-recheck"),
        WAIVE: Button("Waive all of these", "issue-waive", fields=(("reason", reason),)),
    }
    return _offer([for_all[button] for button in BUTTONS.get(reason, []) if button in for_all], issue, reader, {})


def _offer(buttons: Iterable[Button], issue: Issue, reader: object, ids: dict[str, int | None]) -> list[Remedy]:
    offered = []
    for button in buttons:
        subject = button.route.partition("-")[0]
        if not may(reader, button.ability) or ids.get(subject, True) is None:
            continue
        if subject in ids:
            offered.append(Remedy(button, reverse(button.route, args=[ids[subject]])))
        else:
            offered.append(Remedy(button, link(button.route, issue if subject == "issue" else issue.project)))
    return offered
