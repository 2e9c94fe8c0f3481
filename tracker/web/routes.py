"""What every route does around its view: check the role, clean the input, find the records, and word the answer."""

from collections.abc import Callable
from typing import Any

from django.contrib.auth.views import redirect_to_login
from django.http import Http404, HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404
from django.urls import URLPattern, path, reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST, require_safe

from tracker.access import Ability, may, refusal
from tracker.errors import UserError
from tracker.listing.redaction import redactor_for
from tracker.models import Case, Issue, Project, Run
from tracker.text import clean
from tracker.web.masking import mask_page
from tracker.web.pulse import pulse
from tracker.web.replies import done, is_htmx, refuse

PULSE = "Allclose-Pulse"

View = Callable[..., HttpResponse | str]


def page(route: str, view: View, name: str, ability: Ability | None = Ability.READ) -> URLPattern:
    """With no ability, anyone may open it."""
    return path(route, require_safe(_guarded(view, ability)), name=name)


def action(route: str, view: View, name: str, ability: Ability | None = Ability.TRIAGE) -> URLPattern:
    """Its view may answer with just the words that tell what was done."""
    return path(route, require_POST(_guarded(view, ability)), name=name)


def _guarded(view: View, ability: Ability | None) -> Callable[..., HttpResponse]:
    @never_cache
    def guarded(request: HttpRequest, **parts: Any) -> HttpResponse:
        if ability and not _is_able(request, ability):
            return _turn_away(request, ability)
        if PULSE not in request.headers:
            return _answer(request, view, parts)
        now = pulse()  # before the page is read, so that no change falls between the two
        response = HttpResponse(status=204) if request.headers[PULSE] == now else _answer(request, view, parts)
        response[PULSE] = now
        return response

    return guarded


def _is_able(request: HttpRequest, ability: Ability) -> bool:
    if ability is Ability.READ_LOGS:
        return may(request.user, Ability.READ) and redactor_for(request).sees_logs
    return may(request.user, ability)


def _answer(request: HttpRequest, view: View, parts: dict[str, Any]) -> HttpResponse:
    request.GET, request.POST = _as_text(request.GET), _as_text(request.POST)  # type: ignore[assignment]
    try:
        answer = view(request, **_records(parts))
    except UserError as error:
        answer = refuse(request, redactor_for(request).text(str(error)))
    return mask_page(done(request, answer) if isinstance(answer, str) else answer, redactor_for(request))


def _turn_away(request: HttpRequest, ability: Ability) -> HttpResponse:
    if request.user.is_authenticated:
        return refuse(request, refusal(ability), 403)
    if request.method == "POST" or is_htmx(request):
        return refuse(request, "Sign in first.", 403)
    return redirect_to_login(request.get_full_path(), reverse("sign-in"))


def _as_text(parameters: QueryDict) -> QueryDict:
    """Fit for the database, and with the line ends that were typed rather than those that browsers send."""
    cleaned = QueryDict(mutable=True)
    for name, values in parameters.lists():
        cleaned.setlist(name, [clean(value).replace("\r\n", "\n") for value in values])
    return cleaned


def _records(parts: dict[str, Any]) -> dict[str, Any]:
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
