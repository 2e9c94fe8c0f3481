"""A project's sweeps: the issues that they drafted, and each operator on each environment."""

from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render

from tracker.models import DraftIssue, Project, Sweep
from tracker.sweeps import deciding, history
from tracker.sweeps.running import request_sweeps
from tracker.text import count
from tracker.web.inputs import actor_of, page_of, posted
from tracker.web.replies import go_to

DRAFTS_PER_PAGE = 15


def show(request: HttpRequest, project: Project) -> HttpResponse:
    dismissed = request.GET.get("drafts") == DraftIssue.Stage.DISMISSED
    drafts = project.drafts.filter(state=DraftIssue.Stage.DISMISSED if dismissed else DraftIssue.Stage.OPEN)
    sweeps = Sweep.objects.filter(environment__project=project).select_related("revision", "environment")
    sweeps = sweeps.defer(*Sweep.BULKY).order_by("pk")
    columns = history.columns_of(project)
    context = {
        "project": project,
        "dismissed": dismissed,
        "page": page_of(request, drafts.order_by("pk"), DRAFTS_PER_PAGE),
        "running": sweeps.filter(finished_at=None).annotate(left=Count("tests__errand__job")),
        "last": sweeps.exclude(finished_at=None).last(),
        "columns": columns,
        "rows": history.rows_of(columns),
    }
    return render(request, "conformance/page.html", context)


def sweep(request: HttpRequest, project: Project) -> str:
    sweeps = request_sweeps(project, actor_of(request))
    return f"Sweeping {sweeps[0].revision} on {count(len(sweeps), 'environment')}."


def accept(request: HttpRequest, draft: int) -> HttpResponse:
    found = get_object_or_404(DraftIssue, pk=draft)
    issue = deciding.accept(found, actor_of(request), file_upstream=bool(posted(request, "file")))
    return go_to(request, issue.get_absolute_url(), f"Opened issue {issue.number}.")


def dismiss(request: HttpRequest, draft: int) -> str:
    undo = bool(posted(request, "undo"))
    deciding.dismiss(get_object_or_404(DraftIssue, pk=draft), actor_of(request), not undo)
    return "Restored the draft." if undo else "Dismissed. Later sweeps leave it so."
