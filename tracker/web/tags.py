"""The tags and filters that every template has."""

import re
from datetime import datetime
from functools import lru_cache
from typing import Any

import pydantic_core
from django import template
from django.db.models import Model
from django.forms.utils import flatatt
from django.middleware.csrf import get_token
from django.utils import timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString

from tracker import text
from tracker.listing.redaction import Redactor
from tracker.models import Project, Runner
from tracker.web import links, prose
from tracker.web.views.assets import plotly_path
from workers.protocol import FAILURES, Outcome

register = template.Library()

AGES = ((365 * 86400, "y"), (30 * 86400, "mo"), (86400, "d"), (3600, "h"), (60, "min"))

register.simple_tag(links.link)
register.simple_tag(links.link_by_id)
register.simple_tag(links.revision_link)
register.simple_tag(plotly_path)
register.filter("markdown", prose.render_markdown)
register.filter(prose.is_prose)
register.filter(prose.plain)
register.filter(text.without_credentials)
register.filter(text.count)


@register.simple_block_tag(takes_context=True)
def post(context: template.RequestContext, content: str, route: str, record: Model | None = None, **more: Any) -> str:
    """A form that posts to an action. Further arguments become attributes, with dashes for underscores."""
    url = links.link(route, record) if not route.startswith("/") else route
    attributes = {"action": url, "hx-post": url} | {name.replace("_", "-"): value for name, value in more.items()}
    return format_html(
        '<form method="post"{}><input type="hidden" name="csrfmiddlewaretoken" value="{}">{}</form>',
        *(flatatt(attributes), get_token(context["request"]), content),
    )


@register.simple_block_tag
def dialog(content: str, name: str, title: str) -> str:
    return format_html(
        '<dialog id="{0}" aria-labelledby="{0}-title"><h2 id="{0}-title">{1}</h2>{2}'
        '<button type="button" class="quiet dismiss" data-close aria-label="Dismiss">{3}</button></dialog>',
        *(name, title, content, icon("cross")),
    )


@register.simple_tag(takes_context=True)
def page_link(context: template.RequestContext, key: str, number: int) -> str:
    parameters = context["request"].GET.copy()
    parameters[key] = str(number)
    return f"?{parameters.urlencode()}"


@register.simple_tag
@lru_cache
def icon(name: str) -> SafeString:
    return format_html('<svg class="icon {0}" aria-hidden="true"><use href="#icon-{0}"/></svg>', name)


@register.filter
def redact(stored: object, reader: Redactor) -> str:
    return text.without_credentials(reader.text(str(stored)))


@register.filter
def redact_build_log(log: str, reader: Redactor) -> str:
    return text.without_credentials(reader.build_log(log))


@register.filter
def redact_sentence(sentence: str, reader: Redactor) -> str:
    return text.without_credentials(reader.sentence(sentence))


@register.filter
def location_for(project: Project, reader: Redactor) -> str:
    return text.without_credentials(reader.location(project))


@register.filter
def shows_logs_to(project: Project, reader: Redactor) -> bool:
    return reader.sees_logs_of(project.name)


@register.filter
def is_shown_to(runner: Runner, reader: Redactor) -> bool:
    return reader.sees_logs or any(shows_logs_to(each.environment.project, reader) for each in runner.offers.all())


@register.filter
def mark(outcome: str) -> SafeString:
    if outcome in (Outcome.PASS, Outcome.MISMATCH):
        return icon(str(outcome))
    return icon("cross" if outcome in FAILURES else "unknown")


@register.filter
@lru_cache
def badge(outcome: str) -> SafeString:
    return format_html('<span class="outcome {}">{}{}</span>', tone(outcome), mark(outcome), outcome)


@register.filter
def figure_script(chart: object, element_id: str) -> SafeString:
    """As Django's `json_script`, in a tenth of the time. Only a "<" could end the script early."""
    data = pydantic_core.to_json(chart).decode().replace("<", "\\u003C")
    return format_html('<script id="{}" type="application/json">{}</script>', element_id, SafeString(data))


@register.filter
def figure(value: float | str | None) -> str:
    if value is None or value == "":
        return "\N{EN DASH}"
    number = float(value)
    if 999.5 <= abs(number) < 1e6:
        return f"{number:,.0f}"
    short = text.figure(number).replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")
    return short.replace("inf", "∞").replace("nan", "NaN")


@register.filter
def percent(value: float | str | None) -> str:
    if value is None or value == "":
        return figure(value)
    return "99.9%" if 99.9 < float(value) < 100 else f"{figure(value)}%"


@register.filter
def ago(moment: datetime | None) -> str:
    if moment is None:
        return "never"
    seconds = (timezone.now() - moment).total_seconds()
    age = next((f"{int(seconds // length)} {unit} ago" for length, unit in AGES if seconds >= length), "just now")
    return SafeString(f'<time datetime="{moment.isoformat()}" title="{moment:%F %R} UTC">{age}</time>')


@register.filter
def shorten(sentence: str) -> str:
    """Cuts the middle out of each very long word, such as a test's name with its parameters."""
    return re.sub(r"\S{81,}", lambda word: f"{word[0][:45]}…{word[0][-30:]}", sentence)


@register.filter
def diff_lines(diff: str) -> list[tuple[str, str]]:
    """Each with its tone."""
    lines = [line for line in diff.splitlines() if not line.startswith(("diff --git ", "index "))]
    tones = (("+++ ", "muted"), ("--- ", "muted"), ("@@", "muted"), ("+", "good"), ("-", "bad"), ("", ""))
    return [(line, next(tone for start, tone in tones if line.startswith(start))) for line in lines]


@register.filter
def tone(outcome: str) -> str:
    return "good" if outcome == Outcome.PASS else "bad" if outcome in FAILURES else "muted"


@register.filter
def words(name: str) -> str:
    return name.replace("_", " ")
