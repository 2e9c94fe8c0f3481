"""From what a person edited, which was masked, to what is stored. The pages and the API both ask here."""

from dataclasses import replace
from typing import Any

from django.db.models import Model

from tracker.actions import triage
from tracker.actions.cases import CaseOptions, edit_case
from tracker.actions.reproducers import Draft
from tracker.errors import UserError
from tracker.listing.redaction import Redactor
from tracker.masking.restoring import put_back, put_back_all
from tracker.models import Case, Issue
from workers.protocol import ReproducerKind


def retitle(issue: Issue, title: str, was: str | None, editor: Redactor, actor: str) -> None:
    """The history keeps the old title whole, so a new one may leave hidden text out."""
    was = issue.title if was == editor.text(issue.title) else was
    triage.retitle(issue, put_back(title, issue.title, editor.text, may_drop=True), actor, was)


def change_case(
    case: Case, draft: Draft | None, options: CaseOptions, editor: Redactor, actor: str, *, approved: bool
) -> None:
    options = replace(options, expect=_whole_pattern(options.expect, case.expect, editor))
    edit_case(case, draft and _whole_draft(draft, case, editor), options, actor, approved=approved)


def whole_settings(changes: dict[str, Any], stored: Model, editor: Redactor) -> dict[str, Any]:
    """A maintainer is shown a secret by its name wherever a setting repeats it."""
    return {
        name: value if name == "secrets" else put_back_all(value, getattr(stored, name), editor.text)
        for name, value in changes.items()
    }


def _whole_draft(draft: Draft, case: Case, editor: Redactor) -> Draft:
    if case.reproducer is None or case.reproducer.kind == ReproducerKind.ONNX:
        return draft
    original = bytes(case.reproducer.blob.content).decode(errors="surrogateescape")
    edited = "" if draft.kind == ReproducerKind.ONNX else draft.content.decode(errors="surrogateescape")
    whole = put_back(edited, original, editor.text, may_drop=editor.is_maintainer)
    return replace(draft, content=whole.encode(errors="surrogateescape")) if edited else draft


def _whole_pattern(edited: str | None, original: str, editor: Redactor) -> str | None:
    if edited is None or edited == editor.text(original):
        return None
    # A pattern needs no approval, and one built around hidden text could spell it out in verdicts.
    if editor.text(original) != original and not editor.is_maintainer:
        raise UserError("The expected pattern holds text that is hidden from you, so only a maintainer can change it.")
    return put_back(edited, original, editor.text, may_drop=True)
