"""What every template has: the values that the frame of a page shows, and our tags and filters."""

import re
from datetime import datetime
from functools import cache, lru_cache
from typing import Any

import pydantic_core
from django import template
from django.db.models import Model
from django.forms.utils import flatatt
from django.http import HttpRequest
from django.middleware.csrf import get_token
from django.urls import reverse
from django.utils import timezone
from django.utils.html import escape, format_html
from django.utils.safestring import SafeString
from markdown_it import MarkdownIt

from tracker.base import text
from tracker.models import InboxGroup, Issue, Job, Person, Project, Runner
from tracker.security.access import Ability, may
from tracker.security.redaction import Redactor, redactor_for
from tracker.web.assets import plotly_path
from tracker.web.forms import is_htmx
from workers.harness.summary import cosine_text
from workers.protocol import FAILURES, Outcome

AGES = ((365 * 86400, "y"), (30 * 86400, "mo"), (86400, "d"), (3600, "h"), (60, "min"))
CHANGE_TONES = {"broke": "bad", "worse": "bad", "fixed": "good", "better": "good", "changed": "warn"}
FEW_LINES = 5
MARKDOWN = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"]).disable("image")

register = template.Library()
register.simple_tag(plotly_path)
register.filter(text.without_credentials)
register.filter(text.count)


def frame(request: HttpRequest) -> dict[str, Any]:
    """The context processor. Templates call what is callable, so a fragment pays for none of these queries."""
    person, projects = request.user, Project.objects.only("name")
    return {
        "may": {ability.value: may(person, ability) for ability in Ability},
        "theme": request.COOKIES.get("theme", ""),
        "is_refresh": is_htmx(request),
        "projects": projects,
        "several_projects": lambda: len(projects) > 1,
        "saved_views": person.saved_views.all() if isinstance(person, Person) else [],
        "reader": redactor_for(request),
        "inbox_size": cache(InboxGroup.objects.filter(dismissed_by="").count),
        "runs_due": cache(Job.objects.count),
    }


# Links


@register.simple_tag
def link(name: str, record: Model | None = None) -> str:
    """The path of a route that is about this record."""
    match record:
        case None:
            return reverse(name)
        case Issue():
            return reverse(name, args=[record.project.name, record.number])
        case Project():
            return reverse(name, args=[record.name])
    return reverse(name, args=[record.pk])


@register.simple_tag
def run_link(run: int) -> str:
    """A grid or a chart holds up to a thousand of these, and with `reverse` they would add half to its time."""
    return f"/runs/{run}/"


@register.simple_tag(takes_context=True)
def page_link(context: template.RequestContext, key: str, number: int) -> str:
    parameters = context["request"].GET.copy()
    parameters[key] = str(number)
    return f"?{parameters.urlencode()}"


# Forms, dialogs and icons


@register.simple_block_tag(takes_context=True)
def post(context: template.RequestContext, content: str, route: str, record: Model | None = None, **more: Any) -> str:
    """A form that posts to an action. Further arguments become attributes, with dashes for underscores."""
    url = link(route, record) if not route.startswith("/") else route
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


@register.simple_tag
@cache  # a grid holds up to a thousand
def icon(name: str) -> SafeString:
    return format_html('<svg class="icon {0}" aria-hidden="true"><use href="#icon-{0}"/></svg>', name)


@register.filter
def outcome_icon(outcome: str) -> SafeString:
    if outcome in (Outcome.PASS, Outcome.MISMATCH):
        return icon(str(outcome))
    return icon("cross" if outcome in FAILURES else "unknown")


@register.filter
def tone(outcome: str) -> str:
    return "good" if outcome == Outcome.PASS else "bad" if outcome in FAILURES else "muted"


@register.filter
def change_tone(change: str) -> str:
    return CHANGE_TONES.get(change, "")


# Figures and text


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
def cosine(value: float | str | None) -> str:
    return figure(value) if value is None or value == "" else cosine_text(float(value))


@register.filter
def decibels(value: float | str | None) -> str:
    return figure(value) if value is None or value == "" else f"{figure(value)} dB"


@register.filter
def figure_script(chart: object, element_id: str) -> SafeString:
    """As Django's `json_script`, with which a chart takes 1.6 times as long. Only a "<" could end the script early."""
    data = pydantic_core.to_json(chart).decode().replace("<", "\\u003C")
    return format_html('<script id="{}" type="application/json">{}</script>', element_id, SafeString(data))


@register.filter
def ago(moment: datetime | None) -> str:
    if moment is None:
        return "never"
    seconds = (timezone.now() - moment).total_seconds()
    age = next((f"{int(seconds // length)} {unit} ago" for length, unit in AGES if seconds >= length), "just now")
    return SafeString(f'<time datetime="{moment.isoformat()}" title="{moment:%F %R} UTC">{age}</time>')


@register.filter
def words(name: str) -> str:
    return name.replace("_", " ")


@register.filter
def shorten(sentence: str) -> str:
    """Cuts the middle out of each very long word, such as a test's name with its parameters."""
    return re.sub(r"\S{81,}", lambda word: f"{word[0][:45]}…{word[0][-30:]}", sentence)


@register.filter
def with_code(sentence: str) -> SafeString:
    """Sets what stands in backticks as code. Unlike Markdown, it can leave nothing out."""
    return SafeString(re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(sentence)))


@register.filter
def without_colours(log: str) -> str:
    return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", log)


@register.filter
def last_lines(log: str, most: int) -> str:
    return "\n".join(log.rstrip().split("\n")[-most:])


@register.filter
def is_prose(text: str) -> bool:
    """A bare log is not prose: Markdown would make headings and emphasis of its rules and underscores."""
    fences = re.findall(r"^ {0,3}```[\w+-]*\s*$", text, flags=re.MULTILINE)
    return len(fences) == text.count("```") > 0 or text.strip().count("\n") < FEW_LINES


@register.filter
@lru_cache(maxsize=256)  # five long reports take longer than the rest of their page, at each live update
def markdown(text: str) -> SafeString:
    """Other people's Markdown, as HTML that can run nothing and load nothing."""
    return SafeString(MARKDOWN.render(text).replace("<a href=", '<a rel="nofollow noreferrer" href='))


@register.filter
def diff_lines(diff: str) -> list[tuple[str, str]]:
    """Each line with the class that colours it."""
    lines = [line for line in diff.splitlines() if not line.startswith(("diff --git ", "index "))]
    tones = (("+++ ", "muted"), ("--- ", "muted"), ("@@", "muted"), ("+", "good"), ("-", "bad"), ("", ""))
    return [(line, next(tone for start, tone in tones if line.startswith(start))) for line in lines]


# What the reader may see


@register.filter
def redact(stored: object, reader: Redactor) -> str:
    return text.without_credentials(reader.text(str(stored)))


@register.filter
def redact_build_log(log: str, reader: Redactor) -> str:
    return text.without_credentials(reader.build_log(log))


@register.filter
def redact_live_log(lines: str, reader: Redactor) -> str:
    return text.without_credentials(reader.live_log(lines))


@register.filter
def redact_sentence(sentence: str, reader: Redactor) -> str:
    return text.without_credentials(reader.sentence(sentence))


@register.filter
def location_for(project: Project, reader: Redactor) -> str:
    return text.without_credentials(reader.location(project))


@register.filter
def shows_logs_to(project: Project | None, reader: Redactor) -> bool:
    return reader.sees_logs_of(project.name if project else "")


@register.filter
def is_shown_to(runner: Runner, reader: Redactor) -> bool:
    return reader.sees_logs or any(shows_logs_to(each.environment.project, reader) for each in runner.offers.all())
