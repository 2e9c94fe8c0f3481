"""Checks of a ref before it merges, and tries of one as the fix of an issue."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render

from tracker.investigations import trials
from tracker.investigations.trial_lines import lines_of
from tracker.investigations.trials import jobs_of
from tracker.jobs.building import awaited_by
from tracker.models import Issue, Trial
from tracker.models.addresses import site_url
from tracker.web.forms import actor_of, go_to, page_of, posted
from tracker.web.tags import link

PAGE_SIZE = 50


def show_trial(request: HttpRequest, trial: int) -> HttpResponse:
    found = get_object_or_404(Trial.objects.select_related("issue__project", "revision", "base"), pk=trial)
    project = found.project
    jobs = jobs_of(found)
    context: dict[str, object] = {
        "trial": found,
        "issue": found.issue,
        "left": jobs.count(),
        "builds": awaited_by(jobs),
    }
    if repository := found.pull_repository or project.github_repository:
        context["changes_url"] = f"{site_url()}/{repository}/compare/{project.branch}...{found.revision.name}"
    return render(request, "revisions/trial.html", context | {"page": page_of(request, lines_of(found), PAGE_SIZE)})


def try_fix(request: HttpRequest, issue: Issue) -> HttpResponse:
    trial = trials.ask_for_ref(issue.project, posted(request, "ref"), actor_of(request), issue)
    return go_to(request, link("trial", trial))


def approve_trial(request: HttpRequest, trial: int) -> str:
    """A trial's commit never changes, so what is approved is what was shown."""
    found = get_object_or_404(Trial, pk=trial)
    trials.approve(found, posted(request, "commit"), actor_of(request))
    return f"Approved {found.revision}."
