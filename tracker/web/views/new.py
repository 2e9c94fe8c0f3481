"""From a log, a file or a URL to an issue: read it, show what was read, and save it as corrected."""

import re
from dataclasses import replace
from typing import NamedTuple

from django.core import signing
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from tracker import reports
from tracker.access import Ability, may
from tracker.actions import reproducers
from tracker.actions.cases import CaseOptions, edit_case
from tracker.actions.importing import Imported, case_name, import_report
from tracker.actions.projects import find_project
from tracker.errors import UserError
from tracker.github.importing import fetch_report, import_url
from tracker.masking.known import without_secrets
from tracker.models import Project
from tracker.revisions.sync import find_revision
from tracker.text import clean, count
from tracker.web.forms.cases import draft_from_upload, read_upload
from tracker.web.forms.corrections import CorrectionForm
from tracker.web.inputs import actor_of, posted, valid, whole_number
from tracker.web.replies import go_to

MOST_CORRECTIONS = 60  # further failures are saved as they were read
LONGEST_TEXT = 32 * 2**20
SALT = "new issue"


class Source(NamedTuple):
    """It travels with the preview, signed, so that saving reads the very same text."""

    project: str
    text: str = ""
    file_name: str = ""
    url: str = ""

    def read(self) -> reports.Report:
        return fetch_report(self.url).report if self.url else reports.read_text(self.text)


def form(request: HttpRequest) -> HttpResponse:
    return render(request, "new/page.html")


def preview(request: HttpRequest) -> HttpResponse:
    source = _source(request)
    project, report = find_project(source.project), source.read()
    suite = reproducers.conformance_suite(project)
    corrections = _corrections(source, report)
    in_suite = suite.find_reported((each.failure.test for each in corrections), source.text)
    context = {
        "source": source,
        "signed": signing.dumps(source, salt=SALT, compress=True),
        "report": report,
        "title": report.title or (case_name(report.failures[0]) if report.failures else ""),
        "rows": [(each, in_suite.get(each.failure.test)) for each in corrections],
        "more": max(len(report.failures) - MOST_CORRECTIONS, 0),
    }
    return render(request, "new/preview.html", context)


def save(request: HttpRequest) -> HttpResponse:
    try:
        source = Source(*signing.loads(posted(request, "source"), salt=SALT))
    except signing.BadSignature as error:
        raise UserError("Read the report again before you save it.") from error
    project, report = find_project(source.project), source.read()
    kept = [each for each in _corrections(source, report, request) if each["keep"].value()]
    failures = [each.corrected() for each in kept]
    if len({case_name(failure) for failure in failures}) < len(failures):
        raise UserError("Two cases have the same name.")
    drafts = [_draft(each) for each in kept]
    corrected = replace(report, title=posted(request, "title"), failures=failures + report.failures[MOST_CORRECTIONS:])
    imported = _import(request, project, source, corrected)
    added = {case.name: case for case in imported.added}
    for each, failure, draft in zip(kept, failures, drafts, strict=True):
        if draft and (case := added.get(case_name(failure))):
            approved = valid(each)["approve"] and may(request.user, Ability.APPROVE)
            edit_case(case, draft, CaseOptions(), actor_of(request), approved=approved)
    already = f", {imported.known} already there" if imported.known else ""
    return go_to(request, imported.issue.get_absolute_url(), f"Added {count(len(added), 'case')}{already}.")


def _source(request: HttpRequest) -> Source:
    project, text = posted(request, "project"), request.POST.get("text", "")
    upload = request.FILES.get("file")
    if upload:
        text = clean(reports.decode(read_upload(upload)))
    elif re.fullmatch(r"https?://\S+", text.strip()):
        return Source(project, url=text.strip())
    if not text.strip():
        raise UserError("Paste a log or a URL, or choose a file that is not empty.")
    if len(text) > LONGEST_TEXT:
        raise UserError(f"That is more than {LONGEST_TEXT // 2**20} MB of text. Use `allclose import` for it.")
    return Source(project, without_secrets(text), clean(upload.name or "") if upload else "")


def _corrections(source: Source, report: reports.Report, filled_in: HttpRequest | None = None) -> list[CorrectionForm]:
    failures = enumerate(report.failures[:MOST_CORRECTIONS])
    return [CorrectionForm(failure, index, filled_in, follows_upstream=bool(source.url)) for index, failure in failures]


def _draft(correction: CorrectionForm) -> reproducers.Draft | None:
    given = valid(correction)
    if given["file"]:
        return draft_from_upload(given["file"])
    return reproducers.from_command(given["command"]) if given["command"] else None


def _import(request: HttpRequest, project: Project, source: Source, report: reports.Report) -> Imported:
    number = whole_number(posted(request, "number"), "the issue's number") if posted(request, "number") else None
    known_bad = find_revision(project, posted(request, "known_bad")) if posted(request, "known_bad") else None
    actor, name = actor_of(request), source.file_name
    if source.url:
        return import_url(project, source.url, actor, number, known_bad, named=may(request.user, Ability.CONFIGURE))
    return import_report(project, source.text, actor, source=name, number=number, known_bad=known_bad, report=report)
