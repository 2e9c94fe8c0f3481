"""Making an issue and its cases from a report."""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime, time

from django.db import transaction

from tracker import reports
from tracker.actions import reproducers
from tracker.actions.editing import editing, log_change, save_valid
from tracker.actions.issues import find_linked, link_upstream, open_issue
from tracker.conformance import Suite
from tracker.errors import UserError
from tracker.masking.known import known_secrets, mask_of
from tracker.masking.reports import masked_report
from tracker.models import Case, Issue, Project, Revision
from tracker.text import clean, count, to_json


@dataclass(frozen=True)
class Imported:
    issue: Issue
    added: list[Case]
    known: int  # cases of the report that the issue had already


def import_report(
    project: Project,
    text: str,
    actor: str,
    *,
    source: str = "",
    number: int | None = None,
    known_bad: Revision | None = None,
    report: reports.Report | None = None,
) -> Imported:
    """Importing again adds nothing. A caller that knows better than the text passes its own `report`."""
    digest = hashlib.sha256(clean(" ".join(text.split())).encode()).hexdigest()
    hide = mask_of(known_secrets()).text
    text, source = hide(text), hide(source)
    if report is None:
        report = reports.read_text(text)
        if not report.failures:
            raise UserError(f"No failure was recognised in {source or 'the text'}. Add the case by hand instead.")
    report = masked_report(report, hide)
    suite = reproducers.conformance_suite(project)
    in_suite = suite.find_reported((failure.test for failure in report.failures), text)
    drafts = [(failure, _reproducer(failure, suite, in_suite.get(failure.test))) for failure in report.failures]
    with transaction.atomic():
        issue = _issue_for(project, number, report, digest, actor)
        with editing(issue) as current:
            details = {"text": clean(text), "source": clean(source, 1000)}
            current.reports.get_or_create(digest=digest, defaults=details)
            if report.date and not current.reported_at:
                current.reported_at = datetime.combine(report.date, time.max, UTC)
            cases = [_add_case(current, failure, draft, known_bad) for failure, draft in drafts]
            added = [case for case in cases if case]
            if added:
                log_change(current, actor, f"Read {count(len(added), 'case')} from {source or 'a report'}")
    return Imported(issue, added, len(cases) - len(added))


def case_name(failure: reports.Failure) -> str:
    if failure.test:
        return clean(failure.test.strip(), 500)
    # Two nameless failures are the same case only if they tell the same story.
    story = repr((failure.error_type, failure.total, failure.rtol, failure.atol, failure.command, failure.message))
    return f"{failure.kind} {hashlib.sha256(story.encode(errors='replace')).hexdigest()[:6]}"


def _issue_for(project: Project, number: int | None, report: reports.Report, digest: str, actor: str) -> Issue:
    upstream = report.upstream
    linked = find_linked(project, upstream.repository, upstream.number) if upstream else None
    if number is None and (known := linked or project.issues.filter(reports__digest=digest).first()):
        issue = known
    else:
        title = report.title or (case_name(report.failures[0]) if report.failures else "")
        issue = open_issue(project, number, title, actor)
    if upstream and not linked and not issue.upstream_number:
        link_upstream(issue, upstream.repository, upstream.number, actor, is_pull_request=upstream.is_pull_request)
    return issue


def _reproducer(failure: reports.Failure, suite: Suite, name_in_suite: str | None) -> reproducers.Draft | None:
    if name_in_suite:
        return reproducers.from_conformance(suite, name_in_suite)
    return reproducers.from_command(clean(failure.command)) if failure.command else None


def _add_case(
    issue: Issue, failure: reports.Failure, draft: reproducers.Draft | None, known_bad: Revision | None
) -> Case | None:
    name = case_name(failure)
    if known := issue.cases.filter(name=name).first():
        known.reported = known.reported or to_json(failure.as_json())
        known.known_bad = known_bad or known.known_bad
        known.save()
        return None
    case = Case(issue=issue, name=name, reported=to_json(failure.as_json()), known_bad=known_bad)
    case.rtol = _usable(failure.rtol, draft.rtol if draft else None)
    case.atol = _usable(failure.atol, draft.atol if draft else None)
    if draft:
        case.approved = bool(draft.origin)  # ONNX's own data; a command from a report waits for a maintainer
        case.reproducer = draft.store(by_maintainer=case.approved)
    save_valid(case)
    return case


def _usable(reported: float | None, otherwise: float | None) -> float | None:
    return reported if reported is not None and 0 <= reported < float("inf") else otherwise
