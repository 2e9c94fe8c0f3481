"""The buttons that clear each blocker."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from django.urls import reverse

from tracker.access import Ability, may
from tracker.models import Blocker, Issue
from tracker.policy.closing import Reason
from tracker.policy.terms import Status
from tracker.review.blockers import MEND_OR_ACCEPT, WAIT
from tracker.web.links import link


class Button(NamedTuple):
    label: str
    route: str  # whose first word says what it is about: the issue, the case, the run or the project
    ability: Ability = Ability.TRIAGE
    how: Literal["post", "link"] = "post"
    fields: tuple[tuple[str, str], ...] = ()


class Remedy(NamedTuple):
    button: Button
    url: str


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
    Reason.NO_REFERENCE: [Button("Attach a reproducer", "case-form", how="link"), WAIVE],
    Reason.UNAPPROVED: [APPROVE],
    Reason.NO_ENVIRONMENT: [SETTINGS],
    Reason.BEHIND: [RUN_AGAIN, SEE_BUILDS],
    Reason.TOLERANCE_CHANGED: [TOLERANCE_ACCEPTED, Button("Change the tolerance", "case", how="link")],
    Reason.TEST_CHANGED: [SEE_RUN, TOLERANCE_ACCEPTED],
    Reason.REPRODUCER_CHANGED: [SEE_RUN, TOLERANCE_ACCEPTED],
    Status.UNPROVEN: [SEE_RUN, RUN_AGAIN, FIXED],
    Status.UNTESTED: [SEE_BUILDS],
    Status.NO_EVIDENCE: [SEE_RUN, RUN_AGAIN, WAIVE],
    Status.FAILING: [SEE_RUN],
    Status.FAILING_DIFFERENTLY: [SEE_RUN, ACCEPT],
    Status.AWAITING_BUILDS: [SETTINGS],
    Status.OVER_BUDGET: [RUN_AGAIN, FIXED],
    Status.CONTROL_PASSED: [RUN_AGAIN, NOT_REPRODUCIBLE],
    Status.NO_CONTROL: [RUN_AGAIN, SEE_BUILDS, FIXED],
    Status.NEVER_FAILED: [Button("Name a failing revision", "case-form", how="link"), NOT_REPRODUCIBLE],
}


def remedies(blocker: Blocker, issue: Issue, run: int | None, reader: object) -> list[Remedy]:
    has_nothing_to_approve = blocker.reason == Reason.PULL_REQUEST and issue.pull_head_id == issue.approved_head_id
    if blocker.action == WAIT or has_nothing_to_approve:
        return []
    buttons = [each for each in BUTTONS.get(blocker.reason, []) if each != ACCEPT or blocker.action == MEND_OR_ACCEPT]
    return _offer(buttons, issue, reader, {"case": blocker.case_id, "run": blocker.run_id or run})


def group_remedies(reason: str, issue: Issue, reader: object) -> list[Remedy]:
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
