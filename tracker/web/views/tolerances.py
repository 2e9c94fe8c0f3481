"""A case's tolerance advice, and a project's cases whose error is creeping."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from tracker.issues.tolerances.advice import advice_for
from tracker.issues.tolerances.creeping import survey
from tracker.models import Case, Project
from tracker.security.redaction import redactor_for
from tracker.web.forms import page_of

CASES_PER_PAGE = 50


def advice(request: HttpRequest, case: Case) -> HttpResponse:
    return render(request, "case/advice.html", {"case": case, **advice_context(request, case)})


def advice_context(request: HttpRequest, case: Case) -> dict[str, Any]:
    found = advice_for(case)
    return {"advice": found, "advice_rows": found.rows(named=redactor_for(request).sees_logs)}


def creeping(request: HttpRequest, project: Project) -> HttpResponse:
    found, unexamined = survey(project)
    context = {"project": project, "page": page_of(request, found, CASES_PER_PAGE), "unexamined": unexamined}
    return render(request, "creeping.html", context)
