from datetime import datetime
from typing import Any

from ninja import Query, Router, Schema
from pydantic import Field

from tracker import reports
from tracker.access import Ability
from tracker.actions import importing
from tracker.api.auth import READ, TRIAGE, Request
from tracker.api.cases import CaseOut, with_details
from tracker.api.fields import Input, Logged, Name, Number
from tracker.api.finding import ISSUE, PROJECT, issue_at, one, project_at
from tracker.api.issues import IssueOut, describe_one
from tracker.api.paging import Page, Paged, Paging
from tracker.errors import UserError
from tracker.github.importing import fetch_report, import_url
from tracker.models import Report
from tracker.revisions.sync import find_revision

router = Router(tags=["Reports"])


class Source(Input):
    text: str | None = Field(None, description="A log, a saved page or JUnit XML.")
    url: str | None = Field(None, description="Of a GitHub issue or pull request.")

    def check(self) -> None:
        if bool(self.text) == bool(self.url):
            raise UserError("Give either text or url.")


class Import(Source):
    issue: Number | None = Field(None, description="Our own number, made if it is new. By default, the next.")
    known_bad: Name | None = Field(None, description="A revision on which it fails.")


class Parsed(Schema):
    title: str | None
    failures: list[dict[str, Any]] = Field(description="As `allclose parse --json` gives them.")


class ImportedOut(Schema):
    issue: IssueOut
    added: list[CaseOut]
    known: int = Field(description="How many of the report's cases the issue had already.")


class ReportOut(Schema):
    id: int
    source: Logged
    created_at: datetime


class ReportDetail(ReportOut):
    text: Logged


@router.post("parse", auth=TRIAGE, response=Parsed)
def parse_report(request: Request, body: Source) -> dict[str, Any]:
    """What an import would read. Nothing is stored."""
    body.check()
    report = fetch_report(body.url).report if body.url else reports.read_text(body.text or "")
    return {"title": report.title, "failures": [failure.as_json() for failure in report.failures]}


@router.post(PROJECT + "/imports", auth=TRIAGE, response=ImportedOut)
def import_report(request: Request, project: str, body: Import) -> dict[str, Any]:
    """Importing again adds nothing. A command in the report waits for approval, whoever imports it."""
    body.check()
    found, actor = project_at(project), request.auth.name
    known_bad = find_revision(found, body.known_bad) if body.known_bad else None
    if body.url:
        imported = import_url(found, body.url, actor, body.issue, known_bad, named=request.auth.may(Ability.CONFIGURE))
    else:
        imported = importing.import_report(found, body.text or "", actor, number=body.issue, known_bad=known_bad)
    return {"issue": describe_one(imported.issue), "added": with_details(imported.added), "known": imported.known}


@router.get(ISSUE + "/reports", auth=READ, response=Page[ReportOut])
def list_reports(request: Request, project: str, number: int, paging: Query[Paging]) -> Paged:
    return paging.by_key(request, issue_at(project, number).reports.defer("text"))


@router.get("reports/{report}", auth=READ, response=ReportDetail)
def get_report(request: Request, report: int) -> Report:
    return one(Report.objects.all(), pk=report)
