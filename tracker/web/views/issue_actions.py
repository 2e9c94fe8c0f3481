"""The forms of the issue page."""

from django.db import transaction
from django.http import HttpRequest

from tracker.access import Ability, may
from tracker.actions import evidence, issues, masked_edits, triage
from tracker.actions.people import find_person
from tracker.errors import UserError
from tracker.listing.redaction import redactor_for
from tracker.models import Issue
from tracker.text import count
from tracker.web.inputs import actor_of, posted, whole_number


def assign(request: HttpRequest, issue: Issue) -> str:
    name = posted(request, "assignee")
    triage.assign(issue, find_person(name) if name else None, actor_of(request))
    return f"Assigned to {name}." if name else "Unassigned."


def prioritise(request: HttpRequest, issue: Issue) -> str:
    triage.prioritise(issue, triage.find_priority(posted(request, "priority")), actor_of(request))
    return f"The priority is {issue.get_priority_display().lower()}."


def label(request: HttpRequest, issue: Issue) -> str:
    labelled = not posted(request, "undo")
    triage.label(issue, posted(request, "label"), actor_of(request), labelled)
    return "Label added." if labelled else "Label removed."


def note(request: HttpRequest, issue: Issue) -> str:
    triage.note(issue, posted(request, "text"), actor_of(request))
    return "Note added."


def retitle(request: HttpRequest, issue: Issue) -> str:
    title, was = posted(request, "title"), request.POST.get("was")
    masked_edits.retitle(issue, title, was, redactor_for(request), actor_of(request))
    return "Title changed."


def recheck(request: HttpRequest, issue: Issue) -> str:
    return f"Queued {count(evidence.recheck(issue, actor_of(request)), 'run')}."


def hold(request: HttpRequest, issue: Issue) -> str:
    issues.hold(issue, actor_of(request), held=not posted(request, "undo"))
    return "On hold: it stays open whatever the evidence." if issue.held else "The hold is released."


def rearm(request: HttpRequest, issue: Issue) -> str:
    issues.rearm(issue, actor_of(request))
    return "It may close on evidence again."


@transaction.atomic
def waive(request: HttpRequest, issue: Issue) -> str:
    """Every case that is blocked for one reason."""
    cases = list(issue.cases.filter(blockers__reason=posted(request, "reason")).distinct())
    for case in cases:
        evidence.waive(case, actor_of(request))
    return f"Waived {count(len(cases), 'case')}."


def close(request: HttpRequest, issue: Issue) -> str:
    resolution, original = posted(request, "resolution"), None
    if resolution == Issue.Resolution.DUPLICATE:
        original = issues.find_issue(issue.project, whole_number(posted(request, "of"), "the other issue's number"))
    issues.close(issue, resolution, actor_of(request), posted(request, "reason"), original)
    return f"Closed as {issue.get_resolution_display()}."


def reopen(request: HttpRequest, issue: Issue) -> str:
    issues.reopen(issue, actor_of(request), posted(request, "reason"))
    return "Reopened."


def link_upstream(request: HttpRequest, issue: Issue) -> str:
    repository, _, number = posted(request, "upstream").partition("#")
    if not number:
        raise UserError("Write the upstream issue as OWNER/REPO#NUMBER.")
    named = may(request.user, Ability.CONFIGURE)
    issues.link_upstream(issue, repository, whole_number(number, "the upstream number"), actor_of(request), named=named)
    return f"Linked to {repository}#{number}."
