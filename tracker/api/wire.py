"""JSON in and out. Every refusal is `{"detail": "one line"}`."""

import json
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from django.conf import settings
from django.core.exceptions import BadRequest, SuspiciousOperation
from django.db import IntegrityError
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.http.multipartparser import MultiPartParserError
from ninja import NinjaAPI
from ninja.errors import HttpError, ValidationError
from ninja.parser import Parser
from ninja.renderers import JSONRenderer

from tracker.errors import UserError
from tracker.listing.redaction import redactor_for
from tracker.text import clean, to_json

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
    headers = {"WWW-Authenticate": "Bearer"} if status == HTTPStatus.UNAUTHORIZED else {}
    return JsonResponse({"detail": clean(" ".join(detail.split()), LONGEST_DETAIL)}, status=status, headers=headers)


def _invalid(error: ValidationError) -> HttpResponse:
    problem = error.errors[0]
    place, *path = problem["loc"]
    name = ".".join(map(str, path[1:] if place == "body" else path[-1:])) or place
    return refuse(HTTPStatus.BAD_REQUEST, f"Bad {name}: {problem['msg']}.")


def _unreadable(error: Exception) -> HttpResponse:
    return refuse(HTTPStatus.BAD_REQUEST, f"The request is malformed or too large: {error}")


ANSWERS: dict[type[Exception], Callable[[Any], HttpResponse]] = {
    UserError: lambda error: refuse(HTTPStatus.BAD_REQUEST, str(error)),
    ValidationError: _invalid,
    HttpError: lambda error: refuse(error.status_code, str(error)),
    Http404: lambda error: refuse(HTTPStatus.NOT_FOUND, str(error)),
    IntegrityError: lambda _: refuse(HTTPStatus.CONFLICT, "Someone made the same change at the same time."),
    BadRequest: _unreadable,
    MultiPartParserError: _unreadable,
    SuspiciousOperation: _unreadable,
}


def answer_errors(api: NinjaAPI) -> None:
    def answer(request: HttpRequest, error: Any) -> HttpResponse:
        if isinstance(error, UserError):
            error = UserError(redactor_for(request).text(str(error)))
        return next(ANSWERS[kind] for kind in type(error).__mro__ if kind in ANSWERS)(error)

    for kind in ANSWERS:
        api.add_exception_handler(kind, answer)
