"""A project's revisions: the list, one of them, and two side by side."""

from typing import Any
from urllib.parse import urlencode

from django.db.models import Exists, OuterRef, Prefetch, Q, prefetch_related_objects
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render

from tracker.base.errors import UserError
from tracker.investigations.changes import running
from tracker.investigations.changes.answer import Answer
from tracker.investigations.changes.ends import end_to_run, stored_end
from tracker.investigations.changes.notes import as_markdown
from tracker.issues import comparison
from tracker.issues.downloads import download
from tracker.issues.uploads.unmerged_results import results_for
from tracker.jobs.building import awaited_by, distinct, under_way
from tracker.jobs.revisions import stored_revision
from tracker.models import Build, Issue, Merge, Project, Revision, Run, Tag
from tracker.models.addresses import site_url
from tracker.security.access import Ability, may
from tracker.security.redaction import redactor_for
from tracker.web.forms import page_of
from tracker.web.rows import Row, rows_by_id

PAGE_SIZE = 50
MOST_SUGGESTIONS = 100
SIDES = ("before", "after")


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
    if revision.position is None:
        context["merge"] = Merge.objects.filter(revision=revision).defer("pack").first()
        context["from_ci"] = results_for(project, commit=revision.name)
    if project.github_repository and not context.get("merge"):  # which is in no repository
        context["commit_url"] = f"{site_url()}/{project.github_repository}/commit/{revision.name}"
    if revision.position is not None:
        around = project.revisions.filter(position__in=[revision.position - 1, revision.position + 1])
        beside = {each.position: each for each in around.only("project", "name", "position")}
        context |= {"older": beside.get(revision.position - 1), "newer": beside.get(revision.position + 1)}
    return render(request, "revisions/page.html", context)


def compare(request: HttpRequest, project: Project) -> HttpResponse:
    context = {"project": project, **_suggestions(project)}
    if any(request.GET.get(side) for side in SIDES):
        context["query"] = urlencode(dict(zip(SIDES, _names(request), strict=True)))
        try:
            answer = Answer(*(stored_end(project, name) for name in _names(request)))
        except UserError as error:
            return render(request, "revisions/compare.html", context | {"problem": str(error)})
        context |= {"answer": answer, "before": answer.before, "after": answer.after, "tally": answer.tally}
        context["page"] = page_of(request, answer, PAGE_SIZE)
        if comparison := running.under_way(answer):
            jobs = running.jobs_of(comparison)
            context |= {"is_running": True, "left": jobs.count(), "live_builds": awaited_by(jobs)}
    return render(request, "revisions/compare.html", context)


def export(request: HttpRequest, project: Project) -> HttpResponse:
    answer = Answer(*(stored_end(project, name) for name in _names(request)))
    text = redactor_for(request).text(as_markdown(answer))
    return download(text, f"{project.name}-changes.md", "text/markdown; charset=utf-8")


def run_the_rest(request: HttpRequest, project: Project) -> str:
    is_maintainer = may(request.user, Ability.APPROVE)
    running.ask(*(end_to_run(project, name, is_maintainer=is_maintainer) for name in _names(request)))
    return "Running what is missing."


def _names(request: HttpRequest) -> list[str]:
    """A side that is left out is the newest revision."""
    return [request.GET.get(side, "").strip() or "HEAD" for side in SIDES]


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
