"""The cells of a comparison's row. As included templates they would be a tenth of a revision's page."""

from functools import lru_cache

from django import template
from django.utils.html import format_html
from django.utils.safestring import SafeString

from tracker.listing.history import Point
from tracker.models import Run
from tracker.web.links import link_by_id
from tracker.web.tags import badge, figure, percent

register = template.Library()

TONES = {"broke": "bad", "worse": "bad", "fixed": "good", "better": "good", "changed": "warn"}


@register.filter
@lru_cache
def change_tag(change: str) -> SafeString:
    return format_html('<span class="tag {}">{}</span>', TONES.get(change, ""), change)


@register.filter
def result_cells(result: Point | Run | None) -> SafeString:
    """A Run is a trial's, which is not stored and so has no page."""
    if result is None:
        return SafeString('<td class="side muted" colspan="3">not run</td>')
    outcome: str = badge(result.outcome)
    if isinstance(result, Point):
        outcome = f'<a href="{link_by_id("run", result.run)}">{outcome}</a>'
        outcome += ' <span class="tag warn">flaky</span>' if result.is_flaky else ""
    cell = f'<td class="figure{"" if result.failed else " muted"}">'
    return SafeString(
        f'<td class="side">{outcome}</td>'
        f"{cell}{percent(result.mismatch_percent)}</td>{cell}{figure(result.max_abs_diff)}</td>"
    )
