"""What CI has reported of a project's unmerged commits: the list, or one commit with its logs."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from tracker.base.errors import UserError
from tracker.issues.uploads.unmerged_results import LINES_SHOWN, results_for, tested_commits
from tracker.models import Project
from tracker.web.forms import page_of, whole_number

COMMITS_SHOWN = 20


def show(request: HttpRequest, project: Project) -> HttpResponse:
    if commit := request.GET.get("commit"):
        pull = whole_number(typed, "the pull request's number") if (typed := request.GET.get("pull")) else None
        if (results := results_for(project, commit, pull)) is None:
            raise UserError("CI has uploaded no results for that commit, or they have been pruned.")
        context = {"from_ci": results, "ci_page": page_of(request, results.lines, LINES_SHOWN)}
    else:
        page = page_of(request, tested_commits(project), COMMITS_SHOWN)
        context = {"page": page, "results": [results_for(project, commit, pull) for commit, pull, _ in page]}
    return render(request, "uploads/unmerged.html", {"project": project, **context})
