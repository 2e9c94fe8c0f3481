"""A project's sweeps: the issues that they drafted, and each operator on each environment."""

from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render

from tracker.base.text import count
from tracker.investigations import drafts
from tracker.investigations.sweeps import columns_of, request_sweeps, rows_of
from tracker.jobs.building import awaited_by
from tracker.models import DraftIssue, Job, Project, Sweep
from tracker.web.forms import actor_of, go_to, page_of, posted

DRAFTS_PER_PAGE = 15


def show(request: HttpRequest, project: Project) -> HttpResponse:
    dismissed = request.GET.get("drafts") == DraftIssue.Stage.DISMISSED
    listed = project.drafts.filter(state=DraftIssue.Stage.DISMISSED if dismissed else DraftIssue.Stage.OPEN)
    sweeps = Sweep.objects.filter(environment__project=project).select_related("revision", "environment")
    sweeps = sweeps.defer(*Sweep.BULKY).order_by("pk")
    columns = columns_of(project)
    context = {
        "project": project,
        "dismissed": dismissed,
        "page": page_of(request, listed.order_by("pk"), DRAFTS_PER_PAGE),
        "running": sweeps.filter(finished_at=None).annotate(left=Count("tests__adhoc_run__job")),
        "builds": awaited_by(Job.objects.filter(adhoc_run__swept__sweep__environment__project=project)),
        "last": sweeps.exclude(finished_at=None).last(),
        "columns": columns,
        "rows": rows_of(columns),
    }
    return render(request, "conformance/page.html", context)


def sweep(request: HttpRequest, project: Project) -> str:
    sweeps = request_sweeps(project, actor_of(request))
    return f"Sweeping {sweeps[0].revision} on {count(len(sweeps), 'environment')}."


def accept(request: HttpRequest, draft: int) -> HttpResponse:
    found = get_object_or_404(DraftIssue, pk=draft)
    issue = drafts.accept(found, actor_of(request), file_upstream=bool(posted(request, "file")))
    return go_to(request, issue.get_absolute_url(), f"Opened issue {issue.number}.")


def dismiss(request: HttpRequest, draft: int) -> str:
    undo = bool(posted(request, "undo"))
    drafts.dismiss(get_object_or_404(DraftIssue, pk=draft), actor_of(request), not undo)
    return "Restored the draft." if undo else "Dismissed. Later sweeps leave it so."
