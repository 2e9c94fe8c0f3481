"""Making an issue and its cases from a report."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, time

from django.db import transaction

from tracker import reports
from tracker.base.errors import UserError
from tracker.base.text import clean, count
from tracker.issues.actions import find_linked, link_upstream, open_issue
from tracker.issues.cases import restart_evidence
from tracker.issues.editing import editing, log_change, save_valid
from tracker.issues.finding import Findings, digest_of_script, find_reproducers
from tracker.issues.proposals import Proposal, case_name, free_name, propose
from tracker.models import Case, Issue, Project, Revision
from tracker.models.cases import DEFAULT_TIMEOUT
from tracker.models.signals import cases_added
from tracker.reports.failures import title_of_report
from tracker.security.masking import known_secrets, mask_of
from tracker.security.rewriting import masked_report
from workers.protocol import ReproducerKind

SCRIPT_SECONDS = 120.0  # a stranger's script may hang, and a whole backlog waits behind it
UNTITLED = "A report with a script"
NO_FAILURE = "No failure was recognised in {}, and no script. Add the case by hand instead."


@dataclass(frozen=True)
class Imported:
    issue: Issue
    added: list[Case]
    known: int  # cases of the report that the issue had already
    problems: Sequence[str] = ()  # with its attachments


def import_report(
    project: Project,
    text: str,
    actor: str,
    *,
    source: str = "",
    number: int | None = None,
    known_bad: Revision | None = None,
    report: reports.Report | None = None,
    proposals: Sequence[Proposal] | None = None,
) -> Imported:
    """Importing again adds nothing.

    A caller that knows better than the text passes its own `report`, and with it any `proposals` that hold scripts.
    """
    digest = hashlib.sha256(clean(" ".join(text.split())).encode()).hexdigest()
    hide = mask_of(known_secrets()).text
    text, source = hide(text), hide(source)
    findings = Findings()
    if report is None:
        report = reports.read_text(text)
        [findings] = find_reproducers(project, [text], known_bad, report.date)
        if not (report.failures or findings.found):
            raise UserError(" ".join([NO_FAILURE.format(source or "the text"), *findings.problems]))
    report = masked_report(report, hide)
    if proposals is None:
        proposals = propose(project, text, report, findings)
    for reproducer in filter(None, (proposal.reproducer for proposal in proposals)):
        reproducer.put_files()
    with transaction.atomic():
        issue = _issue_for(project, number, report, digest, actor)
        with editing(issue) as current:
            details = {"text": clean(text), "source": clean(source, 1000)}
            current.reports.get_or_create(digest=digest, defaults=details)
            if report.date and not current.reported_at:
                current.reported_at = datetime.combine(report.date, time.max, UTC)
            cases = [_store(current, proposal, known_bad) for proposal in proposals]
            added = [case for case in cases if case]
            if added:
                log_change(current, actor, f"Read {count(len(added), 'case')} from {source or 'a report'}")
                cases_added.send(Case, project=project, cases=added)
    return Imported(issue, added, len(cases) - len(added), findings.problems)


def stored_case(issue: Issue, proposal: Proposal) -> Case | None:
    """The case that the proposal stands for, if the issue has it. A script may be that of a failure that had none."""
    cases = issue.cases.all()
    if not proposal.found:
        return cases.filter(name=proposal.name).first()
    # A command, such as the reporter's `python repro.py`, does not stand for the script. A waived case would hide it.
    free = cases.filter(found="").exclude(reproducer__kind=ReproducerKind.COMMAND).exclude(reproducer=None, waived=True)
    of_its_failure = free.filter(name=case_name(proposal.failure)) if proposal.failure else cases.none()
    bare = (case for case in free.filter(reproducer=None) if "kind" in case.reported and not case.reported.get("test"))
    return cases.filter(found=proposal.found).first() or of_its_failure.first() or next(bare, None)


def _issue_for(project: Project, number: int | None, report: reports.Report, digest: str, actor: str) -> Issue:
    upstream = report.upstream
    linked = find_linked(project, upstream.repository, upstream.number) if upstream else None
    if number is None and (known := linked or project.issues.filter(reports__digest=digest).first()):
        issue = known
    else:
        issue = open_issue(project, number, title_of_report(report) or UNTITLED, actor)
    if upstream and not linked and not issue.upstream_number:
        link_upstream(issue, upstream.repository, upstream.number, actor, is_pull_request=upstream.is_pull_request)
    return issue


def _store(issue: Issue, proposal: Proposal, known_bad: Revision | None) -> Case | None:
    """Returns the case if it is new, or has got the script or the files that it lacked."""
    known = stored_case(issue, proposal)
    case = known or Case(issue=issue, name=proposal.name)
    case.reported = case.reported or (proposal.failure.as_json() if proposal.failure else {})
    case.known_bad = known_bad or case.known_bad
    if known and not (proposal.found and _lacks_it(known, proposal)):
        known.save()
        return None
    case.known_bad = case.known_bad or proposal.known_bad
    reproducer, failure = proposal.reproducer, proposal.failure
    if not _has_a_persons_tolerance(case):
        case.rtol, case.atol = (reproducer.rtol, reproducer.atol) if reproducer else (None, None)
    if proposal.found:  # a script keeps its own tolerances, of which the report shows at most one
        case.found, case.timeout = proposal.found, SCRIPT_SECONDS if case.timeout == DEFAULT_TIMEOUT else case.timeout
    elif failure:
        case.rtol, case.atol = _usable(failure.rtol, case.rtol), _usable(failure.atol, case.atol)
    if not known:
        case.name = free_name(case.name, set(issue.cases.values_list("name", flat=True)))
    elif known.reproducer:
        restart_evidence(case)
    if reproducer:
        case.approved = bool(reproducer.origin)  # ONNX's own data; code from a report waits for a maintainer
        case.reproducer = reproducer.store(by_maintainer=case.approved)
    save_valid(case)
    return case


def _has_a_persons_tolerance(case: Case) -> bool:
    return any(getattr(case, name) not in (None, case.reported.get(name)) for name in ("rtol", "atol"))


def _lacks_it(case: Case, proposal: Proposal) -> bool:
    """Whether it has no reproducer, or has this script as it was posted but without files that have come since."""
    if case.reproducer is None:
        return True
    has_more = proposal.reproducer and len(proposal.reproducer.files) > case.reproducer.attachments.count()
    return bool(has_more) and digest_of_script(case.reproducer.blob.read()) == proposal.found


def _usable(reported: float | None, otherwise: float | None) -> float | None:
    return reported if reported is not None and 0 <= reported < float("inf") else otherwise
