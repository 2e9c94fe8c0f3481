"""Trying a fix. A trial's commit never changes, so what is approved is what was shown."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render

from tracker.github.addresses import site_url
from tracker.models import Issue, Trial
from tracker.trials import asking
from tracker.trials.results import jobs_of, lines_of
from tracker.web.inputs import actor_of, page_of, posted
from tracker.web.links import link
from tracker.web.replies import go_to

PAGE_SIZE = 50


def show(request: HttpRequest, trial: int) -> HttpResponse:
    found = get_object_or_404(Trial.objects.select_related("issue__project", "revision", "base"), pk=trial)
    project = found.issue.project
    context = {"trial": found, "issue": found.issue, "left": jobs_of(found).count()}
    if repository := found.pull_repository or project.github_repository:
        context["changes_url"] = f"{site_url()}/{repository}/compare/{project.branch}...{found.revision.name}"
    return render(request, "trial.html", context | {"page": page_of(request, lines_of(found), PAGE_SIZE)})


def ask(request: HttpRequest, issue: Issue) -> HttpResponse:
    return go_to(request, link("trial", asking.ask_for_ref(issue, posted(request, "ref"), actor_of(request))))


def approve(request: HttpRequest, trial: int) -> str:
    found = get_object_or_404(Trial, pk=trial)
    asking.approve(found, posted(request, "commit"), actor_of(request))
    return f"Approved {found.revision}."
