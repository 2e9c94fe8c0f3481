"""Checks, before each write, that a message about a close or a reopen is still true and still wanted."""

from django.db import transaction
from django.db.models import F

from tracker.base.errors import UserError
from tracker.jobs.polling import poll_unless_slow
from tracker.models import Event, Issue, Job, Outgoing, Thread
from tracker.models.integrations import DUPLICATE
from tracker.policy.types import PROBES
from tracker.review.branch import ChangesUnread
from tracker.review.issue import Review, review_issue

STATE_CHANGES = (Event.Kind.CLOSED, Event.Kind.REOPENED)
DELETED = "The upstream issue was deleted."
UNDER_REVIEW = "New evidence has yet to be reviewed."


def reason_to_drop(message: Outgoing) -> str:
    issue, event = Issue.objects.select_related("project").get(outgoing=message), Event.objects.get(outgoing=message)
    if reason := reason_unreachable(message):
        return reason
    if issue.project.mode != message.mode:
        return f"The project's mode changed to {issue.project.mode}."
    if issue.is_pull_request:
        return "Upstream is a pull request."
    if Thread.objects.filter(issue=issue, state_reason=DUPLICATE).exists():
        return "Upstream is closed as a duplicate."
    if later := issue.events.filter(kind__in=STATE_CHANGES, pk__gt=event.pk).first():
        return f"Overtaken: {later.text}."
    if event.kind == Event.Kind.REOPENED and _undoes_nothing(message):
        return "Upstream never heard of the close that this undoes."
    return ""


def reason_unreachable(message: Outgoing) -> str:
    issue = Issue.objects.get(outgoing=message)
    if (issue.upstream_repository, issue.upstream_number) != (message.repository, message.number):
        return "The issue's link changed."
    return DELETED if issue.upstream_state == Issue.UpstreamState.DELETED else ""


def reason_to_wait(message: Outgoing, *, fetch: bool = False) -> str:
    """`fetch` first looks for revisions that came since the decision."""
    event = Event.objects.get(outgoing=message)
    is_fix, issues = event.kind == Event.Kind.CLOSED, Issue.objects.filter(pk=event.issue_id)
    try:
        if fetch and is_fix:
            poll_unless_slow(issues.get().project)
        if issues.filter(needs_review=True).exists():
            review_issue(event.issue_id)
        with transaction.atomic():
            issue = issues.select_for_update(no_key=True).get()
            if issue.needs_review:
                return UNDER_REVIEW
            return _doubt_about_fix(issue) if is_fix and not issue.is_open else ""
    except ChangesUnread:
        issues.mark_for_review()
        return UNDER_REVIEW
    except UserError as error:
        return str(error)


def _doubt_about_fix(issue: Issue) -> str:
    if issue.held:
        return "The issue is on hold."
    required = {"case__statuses__required": True, "case__statuses__environment": F("environment")}
    if Job.objects.filter(case__issue=issue, **required).exclude(purpose__in=PROBES).exists():
        return "Runs are due first."
    doubts = Review(issue).doubts()
    return doubts[0].text if doubts else ""


def _undoes_nothing(message: Outgoing) -> bool:
    earlier = Outgoing.objects.filter(issue=message.issue_id, pk__lt=message.pk, event__kind__in=STATE_CHANGES)
    previous, last_heard = earlier.last(), earlier.exclude(commented_at=None).last()
    if last_heard and last_heard.event and last_heard.event.kind == Event.Kind.CLOSED:
        return False
    return previous is not None and previous.state != Outgoing.State.DRY_RUN and previous != last_heard
