"""The triage list, and what can be done from it."""

import csv
import io
import re
from typing import Any

from django.db.models import prefetch_related_objects
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, render

from tracker.actions import triage
from tracker.actions.editing import save_valid
from tracker.errors import UserError
from tracker.listing.downloads import download
from tracker.listing.needs import WORDS
from tracker.listing.query import ME, NOBODY, IssueQuery
from tracker.listing.redaction import redactor_for
from tracker.listing.summaries import summarise
from tracker.models import BulkChange, Environment, Issue, Project, Reproducer, SavedView
from tracker.text import count
from tracker.web.inputs import actor_of, page_of, person_of, posted, posted_ids
from tracker.web.links import link
from tracker.web.replies import done, go_to
from tracker.web.rows import rows_by_id
from tracker.web.views.issue import triage_choices
from workers.protocol import Outcome

PAGE_SIZE = 50
COLUMNS = (
    *("project", "number", "title", "state", "resolution", "priority", "assignee", "labels", "cases", "passing"),
    *("mismatch_percent", "max_abs_diff", "broken_by", "fixed_by", "upstream"),
)
SORTS = {
    "priority": "Priority, then severity",
    "severity": "Severity",
    "updated": "Last activity",
    "created": "Age",
    "number": "Number",
    "mismatch": "Mismatch",
    "diff": "Max diff",
    "evidence": "Newest evidence",
}


def show(request: HttpRequest) -> HttpResponse:
    query = IssueQuery.read(request.GET)
    page = page_of(request, list(query.issues(request.user).values_list("pk", flat=True)), PAGE_SIZE)
    choices = triage_choices()
    context = {
        "query": query,
        "encoded": query.encode(),
        "page": page,
        "rows": list(rows_by_id(page).values()),
        "filters": _filters(query, choices),
        "sorts": SORTS,
        "any_issue": Issue.objects.exists,
        **choices,
    }
    return render(request, "list/page.html", context)


def _filters(query: IssueQuery, choices: dict[str, Any]) -> list[tuple[str, str, dict[str, str]]]:
    """Each filter's name, its value, and the words for what it can be set to."""
    models = Reproducer.objects.exclude(operators="").values_list("operators", flat=True).distinct()
    names = {
        "project": Project.objects.values_list("name", flat=True),
        "outcome": Outcome,
        "environment": sorted(set(Environment.objects.values_list("name", flat=True))),
        "operator": sorted({operator for operators in models for operator in operators.split()}),
        "label": choices["labels"],
        "assignee": choices["people"],
    }
    options = {"needs": {str(need): title for need, (title, _) in WORDS.items()}}
    options |= {name: {str(value): str(value) for value in values} for name, values in names.items()}
    options["assignee"] = {ME: "Me", NOBODY: "Nobody", **options["assignee"]}
    values = {name: str(getattr(query, name) or "") for name in options}
    # A value that is no longer on offer still shows, as it still filters.
    return [(name, value, ({value: value} if value else {}) | options[name]) for name, value in values.items()]


def export(request: HttpRequest) -> HttpResponse:
    issues = list(IssueQuery.read(request.GET).issues(request.user))
    prefetch_related_objects(issues, "labels", "assignee", "fixed_from", "fixed_by", "broken_from", "broken_by")
    sheet, hide = io.StringIO(), redactor_for(request).text
    writer = csv.writer(sheet, quoting=csv.QUOTE_ALL)
    writer.writerow(COLUMNS)
    for summary in summarise(issues):
        issue = summary.issue
        cells = [issue.project, issue.number, hide(issue.title), issue.state, issue.resolution]
        cells += [issue.get_priority_display(), issue.assignee, hide(", ".join(map(str, issue.labels.all())))]
        cells += [summary.cases, summary.passing, summary.mismatch_percent, summary.max_abs_diff]
        writer.writerow(map(_inert, [*cells, issue.broken_text, issue.fixed_text, issue.upstream_url]))
    return download(sheet.getvalue(), "issues.csv", "text/csv; charset=utf-8")


def _inert(value: object) -> str:
    """No formula, even for a spreadsheet that splits cells at semicolons or tabs."""
    text = "" if value is None else str(value)
    return re.sub(r"""(^|[;\t\r\n])(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])""", r"\1'", text)


def change_many(request: HttpRequest) -> HttpResponse:
    kind = posted(request, "change")
    if kind not in list(triage.Change):
        raise UserError("Choose what to change.")
    if posted(request, "everything"):
        issues = IssueQuery.read(QueryDict(posted(request, "query"))).issues(request.user)
    else:
        issues = Issue.objects.filter(pk__in=posted_ids(request, "issue"))
    if not issues:
        raise UserError("Select some issues first.")
    bulk = triage.change_many(issues, triage.Change(kind), posted(request, "value"), actor_of(request))
    return done(request, f"Changed {count(len(bulk.steps), 'issue')}.", undo=bulk if bulk.steps else None)


def undo(request: HttpRequest, change: int) -> str:
    bulk = BulkChange.objects.filter(pk=change).first()
    if bulk is None:
        raise UserError("That change can no longer be undone.")
    restored = triage.undo(bulk, actor_of(request))
    others = len(bulk.steps) - restored
    return f"Restored {count(restored, 'issue')}." + (f" Left {others} that changed since." if others else "")


def save_view(request: HttpRequest) -> HttpResponse:
    person, name = person_of(request), posted(request, "name")
    view = person.saved_views.filter(name=name).first() or SavedView(person=person, name=name)
    view.query = IssueQuery.read(QueryDict(posted(request, "query"))).encode()
    save_valid(view)
    return go_to(request, f"{link('issues')}?{view.query}", f"Saved the view “{view}”.")


def delete_view(request: HttpRequest, view: int) -> str:
    get_object_or_404(person_of(request).saved_views, pk=view).delete()
    return "View deleted."
