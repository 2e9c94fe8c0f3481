"""The list of issues, its export, changes to many issues at once, and saved views."""

import csv
import hashlib
import io
import re
from collections.abc import Iterable
from typing import Any

from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, render

from tracker.base.errors import UserError
from tracker.base.text import count
from tracker.issues import listing, triage
from tracker.issues.downloads import download
from tracker.issues.listing import ME, NOBODY, IssueQuery
from tracker.models import BulkChange, Environment, Issue, Project, Reproducer
from tracker.review.summaries import NEED_WORDS, summarise
from tracker.security.redaction import redactor_for
from tracker.web.forms import actor_of, done, go_to, page_of, person_of, posted, posted_ids
from tracker.web.rows import rows_by_id
from tracker.web.tags import link
from tracker.web.views.issue import triage_choices
from workers.protocol import Outcome

PAGE_SIZE = 50
COLUMNS = (
    *("project", "number", "title", "state", "resolution", "priority", "assignee", "labels", "cases", "passing"),
    *("mismatch_percent", "max_abs_diff", "broken_by", "fixed_by", "upstream", "cosine", "snr_db"),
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
    ids = list(query.issues(request.user).values_list("pk", flat=True))
    page = page_of(request, ids, PAGE_SIZE)
    choices = triage_choices()
    context = {
        "query": query,
        "encoded": query.encode(),
        "page": page,
        "listed": digest_of(ids),
        "rows": list(rows_by_id(page).values()),
        "closed_matches": _closed_matches(request, query),
        "filters": _filters(query, choices),
        "sorts": SORTS,
        "any_issue": Issue.objects.exists,
        **choices,
    }
    return render(request, "issue_list.html", context)


def _closed_matches(request: HttpRequest, query: IssueQuery) -> int:
    """Open is the default, but what a person looks for may be fixed: a fix's commit finds only closed issues."""
    if not query.q or query.state != "open":
        return 0
    return query.model_copy(update={"state": "closed"}).issues(request.user).count()


def digest_of(ids: Iterable[int]) -> str:
    """Stands for a whole list in a form, so that "all" means the issues that the page counted."""
    return hashlib.sha256(repr(sorted(ids)).encode()).hexdigest()[:16]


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
    options = {"needs": {str(need): title for need, (title, _) in NEED_WORDS.items()}}
    options |= {name: {str(value): str(value) for value in values} for name, values in names.items()}
    options["assignee"] = {ME: "Me", NOBODY: "Nobody", **options["assignee"]}
    values = {name: str(getattr(query, name) or "") for name in options}
    # A value that is no longer on offer still shows, as it still filters.
    return [(name, value, ({value: value} if value else {}) | options[name]) for name, value in values.items()]


def export(request: HttpRequest) -> HttpResponse:
    # Joined, since prefetching a thousand foreign keys makes a query that SQLite refuses.
    joined = ("assignee", "fixed_from", "fixed_by", "broken_from", "broken_by")
    issues = list(IssueQuery.read(request.GET).issues(request.user).select_related(*joined).prefetch_related("labels"))
    sheet, hide = io.StringIO(), redactor_for(request).text
    writer = csv.writer(sheet, quoting=csv.QUOTE_ALL)
    writer.writerow(COLUMNS)
    for summary in summarise(issues):
        issue = summary.issue
        cells = [issue.project, issue.number, hide(issue.title), issue.state, issue.resolution]
        cells += [issue.get_priority_display(), issue.assignee, hide(", ".join(map(str, issue.labels.all())))]
        cells += [summary.cases, summary.passing, summary.mismatch_percent, summary.max_abs_diff]
        cells += [issue.broken_text, issue.fixed_text, issue.upstream_url, summary.cosine, summary.snr_db]
        writer.writerow(map(_without_formula, cells))
    return download(sheet.getvalue(), "issues.csv", "text/csv; charset=utf-8")


def _without_formula(value: object) -> str:
    """It is safe even in a spreadsheet that splits cells at semicolons or tabs."""
    text = "" if value is None else str(value)
    return re.sub(r"""(^|[;\t\r\n])(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])""", r"\1'", text)


def change_many(request: HttpRequest) -> HttpResponse:
    kind = posted(request, "change")
    if kind not in list(triage.Change):
        raise UserError("Choose what to change.")
    if posted(request, "everything"):
        issues = IssueQuery.read(QueryDict(posted(request, "query"))).issues(request.user)
        if posted(request, "listed") not in ("", digest_of(issue.pk for issue in issues)):
            raise UserError("The list has just gained or lost an issue, so nothing was changed. Look again first.")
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
    name, query, replace = (posted(request, field) for field in ("name", "query", "replace"))
    view, replaced = listing.save_view(person_of(request), name, query, replace=bool(replace))
    verb = "Saved" if replaced is None else "Replaced"
    return go_to(request, f"{link('issues')}?{view.query}", f"{verb} the view “{view}”.")


def delete_view(request: HttpRequest, view: int) -> str:
    get_object_or_404(person_of(request).saved_views, pk=view).delete()
    return "View deleted."
