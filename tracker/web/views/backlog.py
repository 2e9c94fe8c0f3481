"""A project's backlog: its issues by what became of them, and the imports that bring them."""

from datetime import timedelta
from typing import NamedTuple

from django.core.paginator import Page
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.utils import timezone

from tracker.integrations.github import bulk
from tracker.issues.backlog import Group, Row, sort_backlog
from tracker.issues.backlog_export import as_markdown
from tracker.issues.downloads import download
from tracker.models import BulkImport, Label, Project
from tracker.security.redaction import redactor_for
from tracker.web.forms import actor_of, page_of, posted, whole_number

ROWS_PER_GROUP = 25
IMPORTS_SHOWN_FOR = timedelta(days=1)
# Each group's icon and colour.
MARKS = {
    Group.FAILING: ("failing", "bad"),
    Group.FIXED: ("fixed", "good"),
    Group.UNPROVEN: ("held", "warn"),
    Group.APPROVAL: ("person", "warn"),
    Group.NOT_REPRODUCED: ("unknown", "muted"),
    Group.NO_REPRODUCER: ("open", "muted"),
    Group.RUNNING: ("busy", "muted"),
    Group.CLOSED: ("closed", "muted"),
}


class Section(NamedTuple):
    group: Group
    icon: str
    tone: str
    page: Page[Row]


def show(request: HttpRequest, project: Project) -> HttpResponse:
    reader, label = redactor_for(request), request.GET.get("label", "")
    backlog = sort_backlog(project, reader, label)
    labels = Label.objects.filter(issues__project=project).values_list("name", flat=True).distinct()
    context = {
        "project": project,
        "backlog": backlog,
        "sections": [
            Section(group, *MARKS[group], page_of(request, rows, ROWS_PER_GROUP, group))
            for group, rows in backlog.groups.items()
            if rows
        ],
        "label": label,
        "labels": sorted({*labels, label} - {""}),
        "imports": _imports(project) if reader.sees_logs else [],
    }
    return render(request, "backlog/page.html", context)


def export(request: HttpRequest, project: Project) -> HttpResponse:
    reader = redactor_for(request)
    text = reader.text(as_markdown(sort_backlog(project, reader, request.GET.get("label", ""))))
    return download(text, f"{project.name}-backlog.md", "text/markdown; charset=utf-8")


def start_import(request: HttpRequest, project: Project) -> str:
    labels, search = posted(request, "labels").split(","), posted(request, "search")
    again = bool(posted(request, "again"))
    started = bulk.start(project, posted(request, "source"), actor_of(request), labels, search, again=again)
    return f"Importing the issues of {started.repository}."


def stop_import(request: HttpRequest, project: Project) -> str:
    bulk.stop(_chosen(request, project))
    return "Stopped. What was imported stays."


def resume_import(request: HttpRequest, project: Project) -> str:
    old = _chosen(request, project)
    bulk.start(project, old.repository, actor_of(request), old.labels, old.search, again=old.again)
    return f"Importing the issues of {old.repository}."


def _chosen(request: HttpRequest, project: Project) -> BulkImport:
    return get_object_or_404(project.bulk_imports, pk=whole_number(posted(request, "import"), "the import"))


def _imports(project: Project) -> list[BulkImport]:
    """Those that are under way, and the newest if it is recent."""
    newest = project.bulk_imports.filter(created_at__gt=timezone.now() - IMPORTS_SHOWN_FOR).last()
    running = list(project.bulk_imports.filter(state=BulkImport.State.RUNNING))
    return running + ([newest] if newest and newest not in running else [])
