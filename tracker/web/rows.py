"""Issues as rows of a list, each with a sparkline."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from django.db.models import prefetch_related_objects
from django.utils.safestring import SafeString

from tracker.listing.related import attach_revisions, labels_of
from tracker.listing.sparkline import REVISIONS
from tracker.listing.summaries import summarise
from tracker.models import Issue, Summary

PITCH, HEIGHT, LOWEST_FAILURE, PASS_HEIGHT = 5, 14, 5, 2
SHOWN = (
    *("project__name", "number", "title", "state", "resolution", "held", "priority", "assignee"),
    *("fixed_from", "fixed_by", "evidence_at", "summary"),
)


class Row(NamedTuple):
    issue: Issue
    summary: Summary
    sparkline: SafeString
    labels: Sequence[str] = ()


def rows_of(issues: Sequence[Issue]) -> list[Row]:
    prefetch_related_objects(issues, "assignee")
    attach_revisions(issues, "fixed_from", "fixed_by")
    labels = labels_of(issues)
    return [Row(each.issue, each, _sparkline(each.trend), labels[each.issue_id]) for each in summarise(issues)]


def rows_by_id(ids: Iterable[int]) -> dict[int, Row]:
    """In the order of `ids`. Choosing ids first spares the database sorting whole rows."""
    wanted = list(ids)
    found = Issue.objects.select_related("project", "summary").only(*SHOWN).in_bulk(wanted)
    return {row.issue.pk: row for row in rows_of([found[pk] for pk in wanted if pk in found])}


def _sparkline(trend: Sequence[float | None]) -> SafeString:
    """A pass is a dash, a failure a bar, and no evidence a gap. A template would double a list's time."""
    words, bars = "", ""
    for place, share in enumerate(trend, REVISIONS - len(trend)):
        if share is not None:
            height = round(LOWEST_FAILURE + share * (HEIGHT - LOWEST_FAILURE)) if share >= 0 else PASS_HEIGHT
            word, tone = ("fail", "bad") if share >= 0 else ("pass", "good")
            words += f"{word} "
            bars += (
                f'<rect class="{tone}" x="{place * PITCH}" y="{HEIGHT - height}" width="3" height="{height}" rx="1"/>'
            )
    size = f'width="{REVISIONS * PITCH}" height="{HEIGHT}"'
    return SafeString(bars and f'<svg {size} role="img" aria-label="{words}">{bars}</svg>')
