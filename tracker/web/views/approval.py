"""Reading code before it runs. The page is not live: what is approved is what was shown."""

from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from tracker.actions import cases, issues
from tracker.errors import UserError
from tracker.models import Issue
from tracker.text import count
from tracker.web.inputs import actor_of, posted, posted_ids
from tracker.web.replies import go_to
from tracker.web.reproducing import code_for, holds_a_secret

AT_ONCE = 100


def show(request: HttpRequest, issue: Issue) -> HttpResponse:
    waiting = issue.cases.filter(approved=False, reproducer__isnull=False).select_related("reproducer")
    context = {
        "issue": issue,
        "waiting": [
            (case, code_for(request, case.reproducer), holds_a_secret(request, case.reproducer))
            for case in waiting[:AT_ONCE]
        ],
        "more": max(waiting.count() - AT_ONCE, 0),
        "head": issue.pull_head if issue.pull_head_id != issue.approved_head_id else None,
    }
    return render(request, "approval.html", context)


@transaction.atomic
def approve(request: HttpRequest, issue: Issue) -> HttpResponse:
    chosen, head = list(issue.cases.filter(pk__in=posted_ids(request, "case"))), posted(request, "head")
    if not chosen and not head:
        raise UserError("Choose what to approve.")
    for case in chosen:
        cases.approve(case, posted(request, f"digest{case.pk}"), actor_of(request))
    if head:
        issues.approve_head(issue, head, actor_of(request))
    what = [count(len(chosen), "reproducer") if chosen else "", "the pull request's head" if head else ""]
    return go_to(request, issue.get_absolute_url(), f"Approved {' and '.join(filter(None, what))}.")
