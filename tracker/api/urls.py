"""Version 1 of the API, put together, and its OpenAPI document."""

from collections.abc import Callable
from functools import wraps
from http import HTTPStatus
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, include, path, re_path
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from ninja import NinjaAPI, Swagger
from ninja.openapi.schema import OpenAPISchema
from ninja.operation import Operation

from tracker.api import (
    backlog,
    cases,
    checks,
    history,
    investigations,
    issues,
    people,
    projects,
    revisions,
    runs,
    runtimes,
    tolerances,
    uploads,
)
from tracker.api.auth import CONFIGURE, ApiToken
from tracker.api.wire import ERROR_ANSWERS, CleanParser, FiniteRenderer, refuse
from tracker.security.access import LEAST_ROLE, Ability

REFUSAL = {
    "description": "Refused, and nothing was changed.",
    "content": {
        "application/json": {
            "schema": {"type": "object", "properties": {"detail": {"type": "string"}}, "required": ["detail"]}
        }
    },
}


class Description(OpenAPISchema):
    """Adds what every route has: the role that it takes, and the form of a refusal. Ninja has no hook for that."""

    def operation_details(self, operation: Operation) -> dict[str, Any]:
        details = super().operation_details(operation)
        guard = operation.auth_callbacks[0]
        assert isinstance(guard, ApiToken)
        public = ", or anyone under `serve --public`" if guard.ability is Ability.READ else ""
        role = f"Role: {LEAST_ROLE[guard.ability].label.lower()}{public}."
        details["description"] = f"{details.get('description', '')}\n\n{role}".strip()
        details["summary"] = details["summary"].capitalize()
        details["responses"]["4XX"] = REFUSAL
        return details

    def add_schema_definitions(self, definitions: dict[str, Any]) -> None:
        # Ninja would let one class silently stand for another of the same name, such as two models' `Kind`.
        for name, definition in definitions.items():
            assert self.schemas.setdefault(name, definition) == definition, f"Two schemas are named {name}."


class DescribedAPI(NinjaAPI):
    def get_openapi_operation_id(self, operation: Operation) -> str:
        return operation.view_func.__name__

    def get_openapi_schema(self, *, path_prefix: str | None = None, path_params: Any = None) -> OpenAPISchema:
        return Description(self, path_prefix or self.get_root_path(path_params or {}))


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
for kind, answer in ERROR_ANSWERS.items():
    api.add_exception_handler(kind, answer)
TOPICS = (
    *(issues, backlog, history, cases, tolerances, runs, checks, investigations),
    *(revisions, projects, runtimes, people, uploads),
)
for topic in TOPICS:
    for router in topic.ROUTERS:
        api.add_router("", router)


def _always_json(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """Ninja answers a wrong method in plain text, before any handler or decorator of its own is asked."""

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


# Ninja's routes, each wrapped to answer in JSON and never be cached. Any other path gets a 404 in JSON too.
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
