"""One request to the configured API, and what its answer means."""

from functools import cache
from typing import Any, Self

import httpx
from django.conf import settings
from django.db import connection

from tracker.github import pacing
from tracker.github.addresses import LOOPBACK, api_url
from tracker.github.errors import Faulted, Moved, Refused, Unanswered, Unreachable
from tracker.text import clean

TIMEOUT_SECONDS = 15.0  # GitHub gives up on a request after 10
MOST_REDIRECTS = 5

_certificates = cache(httpx.create_ssl_context)  # slow to load


class Transport:
    def __init__(self) -> None:
        self._http: httpx.Client | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._http:
            self._http.close()

    def request(self, method: str, path: str, token: str, body: object = None, etag: str = "") -> httpx.Response:
        """`path` may be a URL that GitHub gave. `history` on the answer tells of redirects."""
        assert not connection.in_atomic_block, "A transaction must never wait for the network."
        pacing.check_pause()
        headers = {"Authorization": token and f"Bearer {token}", "If-None-Match": etag}
        url = self._within_api(path if "://" in path else api_url() + path)
        history: list[httpx.Response] = []
        for _ in range(MOST_REDIRECTS):
            reply = self._send(method, url, {name: value for name, value in headers.items() if value}, body)
            if not reply.has_redirect_location:
                reply.history = history
                return _checked(reply)
            url = self._within_api(reply.headers["location"], url)
            if method != "GET":  # it could land in a repository that nobody named
                raise Moved("It has moved, and a write never follows a redirect.")
            history.append(reply)
        raise Refused("GitHub redirects in a circle.")

    def _send(self, method: str, url: httpx.URL, headers: dict[str, str], body: object) -> httpx.Response:
        self._http = self._http or httpx.Client(
            timeout=TIMEOUT_SECONDS,
            verify=_certificates(),
            trust_env=url.host not in LOOPBACK,  # no proxy can reach it
            headers={
                "Accept": "application/vnd.github+json",
                "User-Agent": "allclose",
                "X-GitHub-Api-Version": settings.GITHUB_API_VERSION,
            },
        )
        try:
            return self._http.request(method, url, headers=headers, json=body)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise Unreachable(f"GitHub cannot be reached at {url.netloc.decode()}: {error}.") from error
        except (httpx.LocalProtocolError, UnicodeEncodeError) as error:  # its text would show the token
            raise Unreachable("ALLCLOSE_GITHUB_TOKEN holds characters that no token has.") from error
        except httpx.RequestError as error:
            raise Unanswered(f"GitHub did not answer ({type(error).__name__}).") from error

    @staticmethod
    def _within_api(target: str, base: httpx.URL | None = None) -> httpx.URL:
        try:
            api = httpx.URL(api_url())
        except httpx.InvalidURL:
            api = httpx.URL()
        if api.scheme not in ("http", "https") or not api.host:
            raise Unreachable("ALLCLOSE_GITHUB_API should look like https://HOST/api/v3.")
        try:
            url = (base or api).join(target)
        except httpx.InvalidURL:
            url = httpx.URL()
        if (url.scheme, url.host, url.port) != (api.scheme, api.host, api.port):
            raise Refused("GitHub pointed to another host, which is never followed.")
        return url


def json_of(reply: httpx.Response) -> Any:
    try:
        return reply.json()
    except ValueError as error:
        raise Faulted("GitHub's answer is not JSON.") from error


def _checked(reply: httpx.Response) -> httpx.Response:
    status = reply.status_code
    if status < 400:
        return reply
    pacing.check_reply(reply)
    try:
        said = clean(" ".join(str(reply.json()["message"]).split()), 200).rstrip(".")
    except (ValueError, KeyError, TypeError):
        said = reply.reason_phrase
    answer = f"GitHub answered {status}, {said}."
    if status == 401:
        raise Unreachable(f"{answer} Check ALLCLOSE_GITHUB_TOKEN, or the App's id and key.")
    if status == 408 or (status >= 500 and status != 501):
        raise Faulted(answer)
    raise Refused(answer, status)
