"""Masking data and stored rows. A migration uses this too, so it names no model."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from django.db import models, transaction
from django.db.models.functions import Cast

from tracker.policy.reading import why_never_the_bug
from tracker.text import clean

Hide = Callable[[str], str]

ROWS_AT_ONCE = 500
# What decisions are read from or records are found by, and what is not text at all.
KEPT = frozenset(
    {
        *("outcome", "kind", "error_type", "label", "dtype", "expected_dtype", "types", "tests_digest"),
        *("revision", "environment", "onnx_version", "operator", "operators", "picture", "bundle"),
    }
)


def masked(data: Any, hide: Hide, key: str = "") -> Any:
    """Plain data with its text masked, but for what a verdict rests on. `key` is what the data is called."""
    if key in KEPT:
        return data
    if isinstance(data, dict):
        return {name: masked(item, hide, name) for name, item in data.items()}
    if isinstance(data, list | tuple):
        return [masked(item, hide) for item in data]
    if not isinstance(data, str):
        return data
    text = hide(data)
    if key == "reason" and text != data and why_never_the_bug(text) != why_never_the_bug(data):
        return data
    return text


def rewrite(rows: "models.QuerySet[Any]", columns: Sequence[str], hide: Hide) -> None:
    """Reads a few rows at a time, and writes only the columns that change."""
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
        # JSON with no escapes holds its strings as they are, so most of it need not be parsed.
        if not text or (_is_json(field) and "\\" not in text and hide(text) == text):
            continue
        old = json.loads(text) if _is_json(field) else text
        if (new := masked(old, hide, field.name)) != old:
            changes[field.name] = new if _is_json(field) else clean(new, field.max_length)
    return changes


def _is_json(field: object) -> bool:
    return isinstance(field, models.JSONField)
