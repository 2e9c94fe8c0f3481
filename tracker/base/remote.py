"""Calls to a server's API, from a machine that has a token and no database."""

import os
import re
from collections.abc import Callable
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import quote

import httpx

from tracker.base.errors import UserError
from tracker.base.text import without_credentials
from workers.shared.http_client import connection_options, parse_url

Answer = TypeVar("Answer")

TIMEOUT = httpx.Timeout(600, connect=10)  # an answer may come only once a log has been read, or a ref fetched


class Unreachable(UserError):
    """The server is down or restarting, so the same call may work later."""


class Remote:
    def __init__(self, address: str) -> None:
        self._token = os.environ.get("ALLCLOSE_TOKEN", "").strip()
        if not re.fullmatch("[!-~]+", self._token):
            raise UserError("Set ALLCLOSE_TOKEN to a triager's API token.")
        self._root = address.rstrip("/").removesuffix("/api/v1")
        self.address = without_credentials(self._root)
        if parse_url(self._root) is None:
            raise UserError(f"The server's address must be an http:// or https:// URL, not {self.address!r}.")

    def call(self, method: str, route: str, read: Callable[[Any], Answer], **options: Any) -> Answer:
        """Gives what `read` makes of the answer's JSON. The options are those of `httpx.request`."""
        url = httpx.URL(f"{self._root}/api/v1/{route}")
        options = {"timeout": TIMEOUT, **connection_options(url), **options}
        try:
            answer = httpx.request(method, url, headers={"Authorization": f"Bearer {self._token}"}, **options)
        except httpx.HTTPError as error:
            raise Unreachable(f"Cannot reach {self.address}: {error}") from error
        may_pass = answer.is_server_error or answer.status_code == HTTPStatus.TOO_MANY_REQUESTS
        refusal = Unreachable if may_pass else UserError
        try:
            if answer.is_success:
                return read(answer.json())
            raise refusal(str(answer.json()["detail"]))
        except (ValueError, LookupError, TypeError) as error:
            raise refusal(f"{self.address} answered {answer.status_code}, and not as Allclose does.") from error


def project_route(project: str) -> str:
    return f"projects/{quote(project, safe='')}"
