"""Version 1 of the API, put together."""

from collections.abc import Callable
from functools import wraps
from http import HTTPStatus
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, include, path, re_path
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from ninja import Swagger

from tracker.api import (
    bulk,
    cases,
    environments,
    events,
    experiments,
    issues,
    people,
    projects,
    reports,
    reproducers,
    revisions,
    runs,
    saved_views,
    sweeps,
    tokens,
    triage,
    trials,
    uploads,
)
from tracker.api.auth import CONFIGURE
from tracker.api.openapi import DescribedAPI
from tracker.api.wire import CleanParser, FiniteRenderer, answer_errors, refuse

api = DescribedAPI(
    title="Allclose API",
    version="1",
    description="Make a token under Settings or with `allclose token add`, then press Authorize.",
    urls_namespace="api",
    auth=CONFIGURE,  # so that a route which names no ability is closed, not open
    parser=CleanParser(),
    renderer=FiniteRenderer(),
    docs=Swagger({"validatorUrl": None, "defaultModelsExpandDepth": -1}),
)
answer_errors(api)
for noun in (
    *(issues, triage, bulk, events, reports, cases, reproducers, experiments, runs),
    *(trials, sweeps),
    *(revisions, projects, environments, saved_views, people, tokens),
    uploads,
):
    api.add_router("", noun.router)


def _always_json(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    @wraps(view)
    def answer(request: HttpRequest, **parts: Any) -> HttpResponse:
        response = view(request, **parts)
        if response.status_code == HTTPStatus.METHOD_NOT_ALLOWED:
            allowed = response["Allow"]
            response = refuse(response.status_code, f"This route takes {allowed}.")
            response["Allow"] = allowed
        return response

    return never_cache(answer)


@csrf_exempt
def _no_route(_request: HttpRequest) -> HttpResponse:
    return refuse(HTTPStatus.NOT_FOUND, "There is no such route. /api/v1/docs lists them.")


_routes, _app, _namespace = api.urls
_patterns = [
    URLPattern(route.pattern, _always_json(route.callback), name=route.name)
    for route in _routes
    if isinstance(route, URLPattern) and route.name != "api-root"
]
urlpatterns = [
    path("", include(([*_patterns, path("", _no_route, name="api-root")], _app), _namespace)),
    re_path("", _no_route),
]
