"""Applies a mask to plain data, database rows, reports and gzipped logs, but not to what a verdict rests on."""

import gzip
import io
import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from typing import Any

from django.db import models, transaction
from django.db.models.functions import Cast

from tracker.base.text import clean
from tracker.policy.evidence import why_never_the_bug
from tracker.reports import Failure, Place, Report
from tracker.security.masking import Hide

ROWS_AT_ONCE = 500
PIECE_CHARS = 2**20
LONGEST_SECRET = 2**16  # characters, in any of its spellings
# Keys whose values decide a verdict, identify a record, or are not text at all.
NEVER_MASKED = frozenset(
    {
        *("outcome", "kind", "error_type", "label", "dtype", "expected_dtype", "types", "tests_digest"),
        *("revision", "environment", "onnx_version", "operator", "operators", "picture", "bundle", "unmet"),
    }
)


def masked(data: Any, hide: Hide, key: str = "") -> Any:
    """A copy of plain data with its text masked. `key` is the column or key that holds the data."""
    if key in NEVER_MASKED:
        return data
    if isinstance(data, dict):
        return {name: masked(item, hide, name) for name, item in data.items()}
    if isinstance(data, list | tuple):
        return [masked(item, hide) for item in data]
    if not isinstance(data, str):
        return data
    text = hide(data)
    if key == "reason" and text != data and why_never_the_bug(text) != why_never_the_bug(data):
        return data  # masking would change whether this failure counts as the bug
    return text


def rewrite(rows: "models.QuerySet[Any]", columns: Sequence[str], hide: Hide) -> None:
    """Mask these columns a few rows at a time, and write only those that change. A migration calls this too."""
    fields = [rows.model._meta.get_field(column) for column in columns]
    as_text = [Cast(each.name, models.TextField()) if _is_json(each) else each.name for each in fields]
    ordered, last = rows.order_by("pk").values_list("pk", *as_text), 0
    while batch := list(ordered.filter(pk__gt=last)[:ROWS_AT_ONCE]):
        last = batch[-1][0]
        changed = [(pk, changes) for pk, *texts in batch if (changes := _changes(fields, texts, hide))]
        if changed:
            with transaction.atomic(using=rows.db):
                for pk, changes in changed:
                    rows.filter(pk=pk).update(**changes)


def _changes(fields: Sequence[Any], texts: Sequence[str | None], hide: Hide) -> dict[str, Any]:
    changes = {}
    for field, text in zip(fields, texts, strict=True):
        # JSON with no escapes holds its strings as they are, so most need not be parsed, which is 20 times slower.
        if not text or (_is_json(field) and "\\" not in text and hide(text) == text):
            continue
        old = json.loads(text) if _is_json(field) else text
        if (new := masked(old, hide, field.name)) != old:
            changes[field.name] = new if _is_json(field) else clean(new, field.max_length)
    return changes


def _is_json(field: object) -> bool:
    return isinstance(field, models.JSONField)


def masked_report(report: Report, hide: Hide) -> Report:
    return replace(
        report,
        failures=[masked_failure(failure, hide) for failure in report.failures],
        passed=list(map(hide, report.passed)),
        skipped=list(map(hide, report.skipped)),
        title=report.title and hide(report.title),
        full_names={hide(name): hide(full) for name, full in report.full_names.items()},
    )


def masked_failure(failure: Failure, hide: Hide) -> Failure:
    return replace(
        failure,
        test=failure.test and hide(failure.test),
        message=hide(failure.message),
        command=failure.command and hide(failure.command),
        gpu=failure.gpu and hide(failure.gpu),
        tensors=tuple(replace(tensor, name=tensor.name and hide(tensor.name)) for tensor in failure.tensors),
        excerpt=hide(failure.excerpt),
        place=failure.place and Place(**masked(asdict(failure.place), hide)),
    )


def masked_gzip(packed: bytes, hide: Hide) -> bytes | None:
    """Returns None if the text holds nothing to hide."""
    if not any(is_changed for _, is_changed in _masked_pieces(packed, hide)):
        return None
    repacked = io.BytesIO()
    with gzip.GzipFile("", "wb", compresslevel=1, fileobj=repacked, mtime=0) as packer:
        for piece, _ in _masked_pieces(packed, hide):
            packer.write(piece.encode())
    return repacked.getvalue()


def _masked_pieces(packed: bytes, hide: Hide) -> Iterable[tuple[str, bool]]:
    """Each masked piece, and whether it changed. Its end is masked again with the next: a secret may span both."""
    rest = ""
    with gzip.open(io.BytesIO(packed), "rt", encoding="utf-8", errors="replace", newline="") as text:
        while piece := text.read(PIECE_CHARS):
            hidden = hide(rest + piece)
            yield hidden[:-LONGEST_SECRET], hidden != rest + piece
            rest = hidden[-LONGEST_SECRET:]
    yield rest, False
