"""A new issue from a log, a file or a URL: read it, show what was read, and save it as corrected."""

import hashlib
import re
from collections import Counter
from dataclasses import astuple, dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from django.core import signing
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from tracker import reports
from tracker.base.errors import UserError
from tracker.base.text import clean, count
from tracker.integrations.github.importing import fetch_report, import_url
from tracker.issues import cases, masked_edits, reproducers
from tracker.issues.actions import find_issue
from tracker.issues.finding import find_reproducers
from tracker.issues.importing import UNTITLED, Imported, import_report, stored_case
from tracker.issues.model_setup import ModelSetup
from tracker.issues.projects import find_project
from tracker.issues.proposals import Proposal, propose
from tracker.issues.uploaded import read_uploads
from tracker.jobs.revisions import find_revision
from tracker.models import Issue, Project, Revision
from tracker.reports.failures import title_of_report
from tracker.security.access import Ability, may
from tracker.security.masking import without_secrets
from tracker.security.redaction import redactor_for
from tracker.web.forms import actor_of, go_to, posted, valid, whole_number
from tracker.web.listings import listing_of_new
from tracker.web.tags import link
from tracker.web.views.approvals import with_packages
from tracker.web.views.new_issue_forms import AttachmentForm, CorrectionForm, FoundForm

MOST_CORRECTIONS = 60  # further failures are saved as they were read
LONGEST_TEXT = 32 * 2**20
SALT = "new issue"
REPORT_SUFFIXES = (".log", ".txt", ".xml", ".htm", ".html", ".md", ".out")  # as in static/js/files.js

MOST_REPORT_BYTES = 4 * LONGEST_TEXT + 8  # so that a report that is cut here is still found too long
Files = dict[str, bytes | Path]


@dataclass
class Reading:
    """What an import would make of a source."""

    report: reports.Report
    proposals: list[Proposal]
    problems: list[str]  # with its attachments

    @property
    def failures(self) -> list[Proposal]:
        """Without those that a found script printed, which go with that script."""
        return [each for each in self.proposals if not each.found]

    @property
    def found(self) -> list[Proposal]:
        return [each for each in self.proposals if each.found]

    @property
    def known_bad(self) -> Revision | None:
        return next((each.known_bad for each in self.proposals if each.known_bad), None)

    def keys(self) -> list[str]:
        """What tells each case from the others, in this reading of the report and in the next."""
        keys, seen = [], Counter[str]()
        for name in [each.found or each.name for each in self.failures[:MOST_CORRECTIONS] + self.found]:
            seen[name] += 1
            keys.append(hashlib.sha256(f"{seen[name]} {name}".encode()).hexdigest()[:16])
        return keys


@dataclass
class Source:
    """What was given. It travels with the preview, signed, so that saving reads the very same text."""

    project: str
    text: str = ""
    file_name: str = ""
    url: str = ""
    attached: str = ""  # a name for the reproducer that came with it, whose files are sent again

    def read(self, project: Project, known_bad: Revision | None = None) -> Reading:
        if self.url:
            fetched = fetch_report(self.url)
            parsed = fetched.parse(project, known_bad)
            proposals = [proposal for post in parsed for proposal in post.proposals]
            return Reading(fetched.report, proposals, [problem for post in parsed for problem in post.problems])
        report = reports.read_text(self.text)
        [findings] = find_reproducers(project, [self.text], known_bad, report.date)
        return Reading(report, propose(project, self.text, report, findings), findings.problems)


@dataclass
class Attached:
    """A reproducer that came with the report."""

    new_reproducer: reproducers.NewReproducer
    approved: bool
    correction: CorrectionForm | None  # None for a case of its own
    name: str


@dataclass
class Edit:
    """What the person changed about one case."""

    name: str
    figures: dict[str, Any]
    new_reproducer: reproducers.NewReproducer | None
    approved: bool


def form(request: HttpRequest) -> HttpResponse:
    return render(request, "new_issue/page.html")


def preview(request: HttpRequest) -> HttpResponse:
    logs, code = _uploads(request)
    source = _source(request, logs, code)
    project, reader = find_project(source.project), redactor_for(request)
    reading, attached = source.read(project), reproducers.from_files(code, ModelSetup(project)) if code else None
    (corrections, found), keys = _forms(source, reading), reading.keys()
    shown: list[CorrectionForm | FoundForm] = [*corrections, *found]
    cards = [
        (each, key, listing_of_new(each.proposal.reproducer, reader)) for each, key in zip(shown, keys, strict=True)
    ]
    context = {
        "source": source,
        "signed": signing.dumps([astuple(source), keys], salt=SALT, compress=True),
        "reading": reading,
        "title": _title(source, reading),
        "rows": cards[: len(corrections)],
        "found": cards[len(corrections) :],
        "more": max(len(reading.failures) - MOST_CORRECTIONS, 0),
        "attached": attached,
        "project": project,
        "listing": listing_of_new(attached, reader),
        "attachment": AttachmentForm(corrections, source.attached, None),
        "with_packages": with_packages(request, project),
    }
    return render(request, "new_issue/preview.html", context)


def save(request: HttpRequest) -> HttpResponse:
    source, keys = _as_previewed(request)
    project = find_project(source.project)
    number = whole_number(posted(request, "number"), "the issue's number") if posted(request, "number") else None
    target = None if number is None else find_issue(project, number)
    known_bad = find_revision(project, posted(request, "known_bad")) if posted(request, "known_bad") else None
    reading = source.read(project, known_bad)
    if reading.keys() != keys:
        raise UserError("The report has other failures or scripts by now. Read it again before you save it.")
    corrections, found = _forms(source, reading, request)
    attached = _attached(request, project, corrections) if source.attached else None
    kept = [each for each in corrections if each["keep"].value()]
    found = [each for each in found if each["keep"].value()]
    proposals = [each.corrected() for each in kept] + [each.corrected() for each in found]
    own = [attached.name] if attached and not attached.correction else []
    names = [each.name for each in proposals] + own
    if len(set(names)) < len(names):
        raise UserError("Two cases have the same name.")
    if target and own:
        cases.check_name_is_free(target, own[0])
    edits = [_edit(each, attached) for each in kept]

    title = posted(request, "title") or _title(source, reading)
    corrected = Reading(replace(reading.report, title=title), proposals + reading.failures[MOST_CORRECTIONS:], [])
    imported = _import(request, project, source, corrected, number, known_bad) if source.text or source.url else None
    issue, added = (imported.issue, len(imported.added)) if imported else (target, 0)
    given = [attached.new_reproducer if attached else None, *(each.new_reproducer for each in edits)]
    for new_reproducer in filter(None, given):
        new_reproducer.put_files()
    with transaction.atomic():
        if imported:
            _apply(request, imported, edits)
            if not target and title not in (_title(source, reading), imported.issue.title):
                masked_edits.retitle(imported.issue, title, None, redactor_for(request), actor_of(request))
        if attached and own:
            issue, new = _add_own_case(request, project, issue, attached, title, known_bad)
            added += new
        assert issue is not None
        are_as_shown = [_approve_found(request, issue, each) for each in found]
    already = f", {imported.known} already there" if imported and imported.known else ""
    message = f"Added {count(added, 'case')}{already}."
    if not all(are_as_shown):
        return go_to(request, link("issue-approval", issue), f"{message} What would run is not as it was shown.")
    return go_to(request, issue.get_absolute_url(), message)


def _uploads(request: HttpRequest) -> tuple[Files, Files]:
    """The report's files, and a reproducer's. A model's external data may have any name."""
    files = read_uploads(request.FILES.getlist("file"))
    if not any(name.endswith((".py", *reproducers.MODEL_SUFFIXES)) for name in files):
        return files, {}
    logs = {
        name: content for name, content in files.items() if name.lower().endswith(REPORT_SUFFIXES) and "/" not in name
    }
    return logs, {name: content for name, content in files.items() if name not in logs}


def _source(request: HttpRequest, logs: Files, code: Files) -> Source:
    source, text = Source(posted(request, "project"), attached=_name_for(code)), request.POST.get("text", "")
    if len(given := [*(["the pasted text"] if text.strip() else []), *logs]) > 1:
        raise UserError(f"That is more than one report: {' and '.join(given[:2])}. Remove one of them.")
    if re.fullmatch(r"https?://\S+", text.strip()):
        return replace(source, url=text.strip())
    for name, content in logs.items():
        source, text = (
            replace(source, file_name=name),
            clean(reports.decode(reproducers.start_of(content, MOST_REPORT_BYTES))),
        )
    if not text.strip():
        if logs or not code:
            raise UserError("Paste a log or a URL, or choose a file that is not empty.")
        return source
    if len(text) > LONGEST_TEXT:
        raise UserError(f"That is more than {LONGEST_TEXT // 2**20} MB of text. Use `allclose import` for it.")
    return replace(source, text=without_secrets(text))


def _name_for(code: Files) -> str:
    if not code:
        return ""
    path = PurePosixPath(max(code, key=lambda name: name.endswith(".onnx")))
    return without_secrets((path.name == "model.onnx" and path.parent.name) or path.stem or "reproducer")


def _title(source: Source, reading: Reading) -> str:
    return title_of_report(reading.report) or source.attached or (UNTITLED if reading.found else "")


def _as_previewed(request: HttpRequest) -> tuple[Source, list[str]]:
    try:
        fields, keys = signing.loads(posted(request, "source"), salt=SALT)
    except (signing.BadSignature, ValueError) as error:
        raise UserError("Read the report again before you save it.") from error
    return Source(*fields), keys


def _forms(
    source: Source, reading: Reading, filled_in: HttpRequest | None = None
) -> tuple[list[CorrectionForm], list[FoundForm]]:
    failures, follows_upstream = reading.failures[:MOST_CORRECTIONS], bool(source.url)
    return (
        [CorrectionForm(each, index, filled_in, follows_upstream) for index, each in enumerate(failures)],
        [
            FoundForm(each, index, filled_in, follows_upstream)
            for index, each in enumerate(reading.found, len(failures))
        ],
    )


def _attached(request: HttpRequest, project: Project, corrections: list[CorrectionForm]) -> Attached:
    given, code = valid(AttachmentForm(corrections, "", request)), _uploads(request)[1]
    if not code:
        raise UserError("The reproducer's files are gone. Read the report again before you save it.")
    correction = None if given["case"] is None else corrections[given["case"]]
    if correction and not correction["keep"].value():
        raise UserError("The files reproduce a case that is not kept. Keep it, or choose another.")
    if not (correction or given["name"]):
        raise UserError("Give the reproducer's case a name.")
    new_reproducer = reproducers.from_files(code, ModelSetup(project))
    return Attached(new_reproducer, given["approve"], correction, without_secrets(given["name"]))


def _edit(correction: CorrectionForm, attached: Attached | None) -> Edit:
    mine = attached if attached and attached.correction is correction else None
    new_reproducer = correction.new_reproducer(mine.new_reproducer if mine else None)
    approved = valid(correction)["approve"] or bool(mine and mine.approved)
    return Edit(correction.corrected().name, correction.changes(), new_reproducer, approved)


def _import(
    request: HttpRequest,
    project: Project,
    source: Source,
    corrected: Reading,
    number: int | None,
    known_bad: Revision | None,
) -> Imported:
    actor = actor_of(request)
    if source.url:
        return import_url(project, source.url, actor, number, known_bad, named=may(request.user, Ability.CONFIGURE))
    where: dict[str, Any] = {"source": source.file_name, "number": number, "known_bad": known_bad}
    return import_report(project, source.text, actor, report=corrected.report, proposals=corrected.proposals, **where)


def _approve_found(request: HttpRequest, issue: Issue, found: FoundForm) -> bool:
    """False if it is ticked but waits with another digest, as when a typed revision gives its packages another date."""
    digest, case = str(valid(found)["approve"]), stored_case(issue, found.proposal)
    if not (digest and case and case.reproducer and may(request.user, Ability.APPROVE)) or case.approved:
        return True
    if is_as_shown := case.reproducer.blob_id == digest:
        cases.approve(case, digest, actor_of(request))
    return is_as_shown


def _apply(request: HttpRequest, imported: Imported, edits: list[Edit]) -> None:
    """Importing leaves alone a case that the issue had already, but what the person changed is meant for it too."""
    actor, found = actor_of(request), {case.name: case for case in imported.issue.cases.all()}
    for edit in edits:
        if (case := found.get(edit.name)) is None:
            raise UserError(f"Issue {imported.issue.number} is saved, but has no case named {edit.name}.")
        approved, options = edit.approved and may(request.user, Ability.APPROVE), cases.CaseOptions()
        if edit.figures and case not in imported.added:
            cases.correct_reported(case, edit.figures, actor)
        if edit.new_reproducer and case in imported.added:
            cases.edit_case(case, edit.new_reproducer, options, actor, approved=approved)
        elif edit.new_reproducer:
            masked_edits.change_case(
                case, edit.new_reproducer, options, redactor_for(request), actor, approved=approved
            )


def _add_own_case(
    request: HttpRequest,
    project: Project,
    issue: Issue | None,
    attached: Attached,
    title: str,
    known_bad: Revision | None,
) -> tuple[Issue, int]:
    given, options = {attached.name: attached.new_reproducer}, cases.CaseOptions(known_bad=known_bad)
    approved, number = attached.approved and may(request.user, Ability.APPROVE), issue.number if issue else None
    issue, changed = cases.add_cases(project, number, given, options, actor_of(request), title=title, approved=approved)
    return issue, len(changed)
