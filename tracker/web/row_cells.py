"""An issue's row and its cells. In a template they would be half of a list's time, so escape people's text here."""

from collections.abc import Sequence
from html import escape

from django import template
from django.utils.safestring import SafeString

from tracker.models import Issue, Summary
from tracker.web.links import link
from tracker.web.rows import Row
from tracker.web.tags import ago, figure, icon, percent

register = template.Library()

MOST_LABELS = 2
NONE = "\N{EN DASH}"
PRIORITIES = dict(Issue.Priority.choices)


@register.simple_tag
def issue_rows(
    rows: Sequence[Row], *, with_project: bool, with_age: bool = False, selectable: bool = False, prefix: str = ""
) -> SafeString:
    """`prefix` keeps the ids apart where a page lists an issue twice."""
    return SafeString(
        "".join(
            f'<tr id="{escape(prefix)}issue{row.issue.pk}" data-row>{_checkbox(row.issue) if selectable else ""}'
            f"{row_cells(row, with_project=with_project, with_age=with_age)}</tr>"
            for row in rows
        )
    )


@register.simple_tag
def row_cells(row: Row, *, with_project: bool, with_age: bool) -> SafeString:
    issue, summary = row.issue, row.summary
    priority = f"Priority: {PRIORITIES[issue.priority]}"
    passing = f'{summary.passing}<span class="muted">/{summary.cases}</span>'
    cells = [
        f'<td class="glyph wide-only"><span class="priority level{issue.priority}" role="img"'
        f' aria-label="{priority}" title="{priority}"><i></i><i></i><i></i></span></td>',
        f'<td class="glyph">{state(issue, summary)}</td>',
        f'<td class="subject"><div class="row">{_subject(issue, with_project)}{_tags(row)}</div></td>',
        '<td class="figure cases roomy-only" title="Cases passing">',
        passing if summary.cases else f'<span class="muted">{NONE}</span>',
        f"</td>{_figures(issue, summary)}",
        f'<td class="trend wide-only">{row.sparkline}</td>',
        f'<td class="who wide-only">{_avatar(issue.assignee.username) if issue.assignee else ""}</td>',
    ]
    if with_age:
        cells.append(
            f'<td class="figure age muted wide-only">{ago(issue.evidence_at) if issue.evidence_at else NONE}</td>'
        )
    return SafeString("".join(cells))


@register.simple_tag
def state(issue: Issue, summary: Summary | None) -> SafeString:
    if issue.resolution == Issue.Resolution.FIXED:
        tone, sign, words, title = "good", "fixed", "Fixed", "Fixed"
    elif not issue.is_open:
        resolution = escape(issue.get_resolution_display())
        tone, sign, words, title = "muted", "closed", resolution.capitalize(), f"Closed as {resolution}"
    elif issue.held:
        tone, sign, words, title = "warn", "held", "On hold", "On hold"
    elif summary and summary.failing:
        tone, sign, words, title = "bad", "failing", "Failing", "Open, failing"
    else:
        tone, sign, words, title = "muted", "open", "Open", "Open"
    return SafeString(f'<span class="state {tone}" title="{title}">{icon(sign)}<span>{words}</span></span>')


def _checkbox(issue: Issue) -> str:
    return (
        f'<td class="pick"><input type="checkbox" name="issue" value="{issue.pk}" form="bulk"'
        f' aria-label="Select {escape(str(issue))}"></td>'
    )


def _subject(issue: Issue, with_project: bool) -> str:
    project = f'<span class="clip wide-only">{escape(issue.project.name)}</span>' if with_project else ""
    title = escape(issue.title)
    return (
        f'<span class="muted number" title="{escape(str(issue))}">{project}#{issue.number}</span>'
        f'<a class="clip" href="{escape(link("issue", issue))}" title="{title}">{title}</a>'
    )


def _tags(row: Row) -> str:
    tags, diagnosis = [], row.summary.diagnosis
    if diagnosis and row.issue.is_open:
        tone = "" if "rounding" in diagnosis else " bad"
        tags.append(f'<span class="tag wide-only{tone}" title="Diagnosis">{escape(diagnosis)}</span>')
    if row.summary.flaky:
        tags.append('<span class="tag warn wide-only">flaky</span>')
    tags += [f'<span class="tag clip wide-only">{escape(label)}</span>' for label in row.labels[:MOST_LABELS]]
    return "".join(tags)


def _figures(issue: Issue, summary: Summary) -> str:
    if issue.fixed_by:
        verb = "fixed as of" if issue.fixed_from and issue.fixed_from != issue.fixed_by else "fixed by"
        words = f'{verb} <span class="code">{escape(str(issue.fixed_by))}</span>'
        return f'<td class="figure muted both" colspan="2"><span class="clip">{words}</span></td>'
    if summary.failing and summary.mismatch_percent is None and summary.max_abs_diff is None:
        return f'<td class="figure bad both" colspan="2">{escape(summary.lead_outcome)}</td>'
    return "".join(
        f'<td class="figure{"" if value else " muted"}" title="{title}">{shown(value)}</td>'
        for title, value, shown in (
            ("Mismatched elements", summary.mismatch_percent, percent),
            ("Max absolute difference", summary.max_abs_diff, figure),
        )
    )


def _avatar(name: str) -> str:
    whole = escape(name)
    return f'<span class="avatar" role="img" aria-label="Assigned to {whole}" title="{whole}">{escape(name[:1])}</span>'
