"""A project's revisions: the list, one of them, and two side by side."""

from typing import Any

from django.db.models import Exists, OuterRef, Prefetch, Q, prefetch_related_objects
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render

from tracker.base.errors import UserError
from tracker.issues import comparison
from tracker.jobs.building import distinct, under_way
from tracker.jobs.revisions import stored_revision
from tracker.models import Build, Issue, Project, Revision, Run, Tag
from tracker.models.addresses import site_url
from tracker.web.forms import page_of
from tracker.web.rows import Row, rows_by_id

PAGE_SIZE = 50
MOST_SUGGESTIONS = 100


def index(request: HttpRequest, project: Project) -> HttpResponse:
    revisions = project.revisions.exclude(position=None).defer(*Revision.BULKY).order_by("-position")
    page = page_of(request, revisions, PAGE_SIZE)
    shown = list(page)
    issues = project.issues.only("project", "number", "title", "fixed_by", "broken_by").order_by("number")
    prefetch_related_objects(
        shown,
        "tags",
        Prefetch("builds", Build.objects.defer("log").select_related("environment").order_by("environment")),
        Prefetch("fixed_issues", issues),
        Prefetch("broken_issues", issues),
    )
    context = {"project": project, "page": page, "revisions": shown, **_suggestions(project)}
    context["live_builds"] = distinct(under_way(environment__project=project))
    return render(request, "revisions/list.html", context)


def show(request: HttpRequest, project: Project, name: str) -> HttpResponse:
    revision = stored_revision(project, name)
    if revision is None:
        raise Http404
    context = {
        "project": project,
        "revision": revision,
        "fixed_and_broken": _fixed_and_broken(revision),
        "live_builds": distinct(under_way(revision=revision)),
        "builds": revision.builds.select_related("environment").order_by("environment"),
        **_suggestions(project),
        **_table(request, comparison.since_last_tried(revision)),
    }
    if project.github_repository:
        context["commit_url"] = f"{site_url()}/{project.github_repository}/commit/{revision.name}"
    if revision.position is not None:
        around = project.revisions.filter(position__in=[revision.position - 1, revision.position + 1])
        beside = {each.position: each for each in around.only("project", "name", "position")}
        context |= {"older": beside.get(revision.position - 1), "newer": beside.get(revision.position + 1)}
    return render(request, "revisions/page.html", context)


def compare(request: HttpRequest, project: Project) -> HttpResponse:
    context = {"project": project, **_suggestions(project)}
    if names := [name for side in ("before", "after") if (name := request.GET.get(side, "").strip())]:
        try:
            before, after = _named(project, names[0]), _named(project, names[-1])
            context |= {"before": before, "after": after, **_table(request, comparison.compare(before, after))}
        except UserError as error:
            context["problem"] = str(error)
    return render(request, "revisions/compare.html", context)


def _fixed_and_broken(revision: Revision) -> list[tuple[str, list[Row], int]]:
    """For the issues that it fixed, and for those that it broke: a title, the first rows, and how many there are."""
    issues = Issue.objects.filter(Q(fixed_by=revision) | Q(broken_by=revision)).order_by("number")
    found = list(issues.values_list("pk", "fixed_by", "broken_by"))
    fixed, broken = ([row[0] for row in found if row[column] == revision.pk] for column in (1, 2))
    rows = rows_by_id(fixed[:PAGE_SIZE] + broken[:PAGE_SIZE])
    return [
        (title, [rows[pk] for pk in ids[:PAGE_SIZE]], len(ids)) for title, ids in (("Fixed", fixed), ("Broke", broken))
    ]


def _table(request: HttpRequest, pairs: comparison.Comparison) -> dict[str, Any]:
    page = page_of(request, pairs, PAGE_SIZE)
    return {"page": page, "lines": comparison.lines_of(page), "tally": pairs.tally}


def _suggestions(project: Project) -> dict[str, Any]:
    """For the picker: the newest revisions that were tried, and the newest tags."""
    tried = project.revisions.filter(Exists(Run.objects.filter(revision=OuterRef("pk"))), position__isnull=False)
    tags = Tag.objects.filter(revision__project=project).order_by("-revision__position", "name")
    return {
        "suggestions": list(tried.only("project", "name", "subject").order_by("-position")[:MOST_SUGGESTIONS]),
        "suggested_tags": tags.values_list("name", "revision__subject")[:MOST_SUGGESTIONS],
    }


def _named(project: Project, name: str) -> Revision:
    """Among the stored ones only: reading a page never makes the server fetch anything."""
    if revision := stored_revision(project, name):
        return revision
    raise UserError(
        f"No tag or commit on {project.branch} is named {name}." if project.branch else f"There is no release {name}."
    )
