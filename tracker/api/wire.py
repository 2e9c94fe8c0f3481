"""JSON in and out. Text is cleaned on the way in, secrets are masked on the way out, and errors become refusals."""

import json
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from django.conf import settings
from django.core.exceptions import BadRequest, SuspiciousOperation
from django.db import IntegrityError
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.http.multipartparser import MultiPartParserError
from ninja.errors import HttpError, ValidationError
from ninja.parser import Parser
from ninja.renderers import JSONRenderer

from tracker.base.errors import UserError
from tracker.base.text import clean, to_json
from tracker.models.store import StoreError
from tracker.security.redaction import redactor_for

LONGEST_DETAIL = 1000


class CleanParser(Parser):
    def parse_body(self, request: HttpRequest) -> Any:
        body = json.loads(request.body)
        if not isinstance(body, dict):
            raise ValueError("The body must be an object.")
        return to_json(body)


class FiniteRenderer(JSONRenderer):
    def render(self, request: HttpRequest, data: Any, *, response_status: int) -> Any:
        data = redactor_for(request).secrets.data(to_json(data))  # whatever field a secret has got into
        return super().render(request, data, response_status=response_status)


def absolute_url(request: HttpRequest, path: str) -> str:
    return f"{settings.SITE_URL}{path}" if settings.SITE_URL else request.build_absolute_uri(path)


def refuse(status: int, detail: str) -> HttpResponse:
    """Every refusal is `{"detail": "one line"}`."""
    headers = {"WWW-Authenticate": "Bearer"} if status == HTTPStatus.UNAUTHORIZED else {}
    return JsonResponse({"detail": clean(" ".join(detail.split()), LONGEST_DETAIL)}, status=status, headers=headers)


def _invalid(_request: HttpRequest, error: ValidationError) -> HttpResponse:
    problem = error.errors[0]
    place, *path = problem["loc"]
    name = ".".join(map(str, path[1:] if place == "body" else path[-1:])) or place
    return refuse(HTTPStatus.BAD_REQUEST, f"Bad {name}: {problem['msg']}.")


def _unreadable(_request: HttpRequest, error: Exception) -> HttpResponse:
    return refuse(HTTPStatus.BAD_REQUEST, f"The request is malformed or too large: {error}")


ERROR_ANSWERS: dict[type[Exception], Callable[[HttpRequest, Any], HttpResponse]] = {
    UserError: lambda request, error: refuse(HTTPStatus.BAD_REQUEST, redactor_for(request).text(str(error))),
    StoreError: lambda _, error: refuse(HTTPStatus.SERVICE_UNAVAILABLE, str(error)),
    ValidationError: _invalid,
    HttpError: lambda _, error: refuse(error.status_code, str(error)),
    Http404: lambda _, error: refuse(HTTPStatus.NOT_FOUND, str(error)),
    IntegrityError: lambda *_: refuse(HTTPStatus.CONFLICT, "Someone made the same change at the same time."),
    BadRequest: _unreadable,
    MultiPartParserError: _unreadable,
    SuspiciousOperation: _unreadable,
}
