"""Storing the edits of text that was shown masked, for the pages and the API alike.

The editor never saw the hidden parts, so they are put back before the edit is stored.
"""

from dataclasses import replace
from typing import Any

from django.db.models import Model

from tracker.base.errors import UserError
from tracker.issues import triage
from tracker.issues.cases import CaseOptions, edit_case
from tracker.issues.reproducers import NewReproducer
from tracker.models import Case, Issue
from tracker.security.redaction import Redactor
from tracker.security.restoring import put_back, put_back_all
from workers.protocol import ReproducerKind


def retitle(issue: Issue, title: str, was: str | None, editor: Redactor, actor: str) -> None:
    """The history keeps the old title whole, so a new one may leave hidden text out."""
    was = issue.title if was == editor.text(issue.title) else was
    triage.retitle(issue, put_back(title, issue.title, editor.text, may_drop=True), actor, was)


def change_case(
    case: Case, new: NewReproducer | None, options: CaseOptions, editor: Redactor, actor: str, *, approved: bool
) -> None:
    options = replace(options, expect=_whole_pattern(options.expect, case.expect, editor))
    edit_case(case, new and _whole_reproducer(new, case, editor), options, actor, approved=approved)


def whole_settings(changes: dict[str, Any], stored: Model, editor: Redactor) -> dict[str, Any]:
    """A maintainer is shown a secret by its name wherever a setting repeats it."""
    return {
        name: value if name == "secrets" else put_back_all(value, getattr(stored, name), editor.text)
        for name, value in changes.items()
    }


def _whole_reproducer(new: NewReproducer, case: Case, editor: Redactor) -> NewReproducer:
    if case.reproducer is None or case.reproducer.kind == ReproducerKind.ONNX:
        return new
    original = case.reproducer.blob.read().decode(errors="surrogateescape")
    edited = "" if new.kind == ReproducerKind.ONNX else new.content.decode(errors="surrogateescape")
    whole = put_back(edited, original, editor.text, may_drop=editor.is_maintainer)
    return replace(new, content=whole.encode(errors="surrogateescape")) if edited else new


def _whole_pattern(edited: str | None, original: str, editor: Redactor) -> str | None:
    if edited is None or edited == editor.text(original):
        return None
    # A pattern needs no approval, and one built around hidden text could spell it out in verdicts.
    if editor.text(original) != original and not editor.is_maintainer:
        raise UserError("The expected pattern holds text that is hidden from you, so only a maintainer can change it.")
    return put_back(edited, original, editor.text, may_drop=True)
