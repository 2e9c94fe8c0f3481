"""What every route does around its view.

It checks the role, cleans the input, finds the records that the path names, and masks the answer. Because every page
is masked here, a title or a test's name needs no filter of its own. Text that a template cuts or renders as Markdown
must still go through `redact` first.
"""

import html
import re
import secrets
import sqlite3
from collections.abc import Callable
from functools import cache
from threading import Lock
from typing import Any

from django.contrib.auth.views import redirect_to_login
from django.db import connection
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase, QueryDict
from django.shortcuts import get_object_or_404
from django.urls import URLPattern, path, reverse
from django.utils import timezone
from django.views.decorators.cache import never_cache
from django.views.decorators.http import etag, require_POST, require_safe

from tracker.base.errors import UserError
from tracker.base.text import clean
from tracker.models import Case, Issue, Project, Run
from tracker.security.access import Ability, may, refusal
from tracker.security.redaction import Redactor, redactor_for
from tracker.web.forms import done, is_htmx, refuse

View = Callable[..., HttpResponseBase | str]

_watcher_lock = Lock()

# Our templates escape every < and " of what they show, so this much of HTML's syntax is enough.
PART = re.compile(
    r"(?P<script><script\b.*?</script>)|(?P<box><textarea\b[^>]*>)(?P<typed>[^<]*)|(?P<tag><[^>]*>)|[^<]+", re.DOTALL
)
ATTRIBUTE = re.compile(r'(?P<start> (?:(?P<read>title|aria-label)="|value="|href="[^"?]*\?))(?P<value>[^"]*)')


def page(route: str, view: View, name: str, ability: Ability | None = Ability.READ) -> URLPattern:
    """A route for GET. With no ability, anyone may open it."""
    return path(route, require_safe(_guarded(view, ability)), name=name)


def action(route: str, view: View, name: str, ability: Ability | None = Ability.TRIAGE) -> URLPattern:
    """A route for POST. Its view may answer with just the words that tell what was done."""
    return path(route, require_POST(_guarded(view, ability)), name=name)


def _guarded(view: View, ability: Ability | None) -> Callable[..., HttpResponseBase]:
    @etag(_data_version)
    def answer(request: HttpRequest, **parts: Any) -> HttpResponseBase:
        return _answer(request, view, parts)

    @never_cache
    def guarded(request: HttpRequest, **parts: Any) -> HttpResponseBase:
        if ability and not _is_able(request, ability):
            return _turn_away(request, ability)
        return answer(request, **parts)

    return guarded


def _is_able(request: HttpRequest, ability: Ability) -> bool:
    if ability is Ability.READ_LOGS:
        return may(request.user, Ability.READ) and redactor_for(request).sees_logs
    return may(request.user, ability)


def _answer(request: HttpRequest, view: View, parts: dict[str, Any]) -> HttpResponseBase:
    request.GET, request.POST = _cleaned(request.GET), _cleaned(request.POST)  # type: ignore[assignment]
    try:
        answer = view(request, **_records(parts))
    except UserError as error:
        answer = refuse(request, redactor_for(request).text(str(error)))
    except Http404:
        if not is_htmx(request):
            raise
        answer = refuse(request, "That was deleted or renamed since this page was opened, so nothing was changed.", 404)
    return _mask_page(done(request, answer) if isinstance(answer, str) else answer, redactor_for(request))


def _turn_away(request: HttpRequest, ability: Ability) -> HttpResponse:
    if request.user.is_authenticated:
        return refuse(request, refusal(ability), 403)
    if request.method == "POST" or is_htmx(request):
        return refuse(request, "Sign in first.", 403)
    return redirect_to_login(request.get_full_path(), reverse("sign-in"))


def _cleaned(parameters: QueryDict) -> QueryDict:
    """Fit for the database, and with the line ends that were typed rather than those that browsers send."""
    cleaned = QueryDict(mutable=True)
    for name, values in parameters.lists():
        cleaned.setlist(name, [clean(value).replace("\r\n", "\n") for value in values])
    return cleaned


def _records(parts: dict[str, Any]) -> dict[str, Any]:
    """The parts of the path, with the issue, project, case or run in the place of its name or number."""
    if any("\0" in str(part) for part in parts.values()):
        raise Http404
    if "number" in parts:
        issues = Issue.objects.select_related("project", "summary", "assignee")
        parts["issue"] = get_object_or_404(issues, project__name=parts.pop("project"), number=parts.pop("number"))
    elif "project" in parts:
        parts["project"] = get_object_or_404(Project, name=parts["project"])
    elif "case" in parts:
        parts["case"] = get_object_or_404(Case.objects.select_related("issue__project", "reproducer"), pk=parts["case"])
    elif "run" in parts:
        runs = Run.with_reported.select_related("case__issue__project", "revision", "environment", "reproducer")
        parts["run"] = get_object_or_404(runs, pk=parts["run"])
    return parts


def _data_version(request: HttpRequest, **parts: Any) -> str | None:
    """The ETag of a page that polls. It changes with any write by any process, and each minute, to keep ages true.

    An open tab asks every 1.5 seconds, so finding it takes one query that reads no table.
    """
    if request.method != "GET" or not is_htmx(request):
        return None
    if connection.vendor == "postgresql":
        with connection.cursor() as sql:
            sql.execute("SELECT md5(pg_current_snapshot()::text)")  # it names the writes that have finished
            version = sql.fetchone()[0]
    else:
        with _watcher_lock:
            watcher, name = _sqlite_watcher(connection.settings_dict["NAME"])
            version = f"{name}.{watcher.execute('PRAGMA data_version').fetchone()[0]}"
    return f"{version}.{timezone.now():%H%M}"


@cache
def _sqlite_watcher(path: str) -> tuple[sqlite3.Connection, str]:
    """A connection counts the others' commits, from a start of its own. So this one has a name, and never writes."""
    return sqlite3.connect(path, timeout=30, check_same_thread=False), secrets.token_hex(4)


def _mask_page(response: HttpResponseBase, redactor: Redactor) -> HttpResponseBase:
    """Links and classes stay as they are. In a form's fields only secrets are masked: its view sees to the rest."""
    if not isinstance(response, HttpResponse) or not response.get("Content-Type", "").startswith("text/html"):
        return response
    page = response.content.decode()
    if redactor.text(whole := html.unescape(page)) == whole:
        return response

    def attribute(found: re.Match[str]) -> str:
        return found["start"] + _mask_escaped(found["value"], redactor.text if found["read"] else redactor.secrets.text)

    def part(found: re.Match[str]) -> str:
        if found["script"]:
            return found[0]
        if found["box"]:
            return found["box"] + _mask_escaped(found["typed"], redactor.secrets.text)
        return ATTRIBUTE.sub(attribute, found[0]) if found["tag"] else _mask_escaped(found[0], redactor.text)

    response.content = PART.sub(part, page).encode()
    return response


def _mask_escaped(text: str, hide: Callable[[str], str]) -> str:
    hidden = hide(bare := html.unescape(text))
    return text if hidden == bare else html.escape(hidden)
