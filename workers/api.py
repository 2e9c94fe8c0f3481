"""The runner's side of the routes in workers.protocol."""

import ipaddress
import logging
import time
from contextlib import suppress
from http import HTTPStatus
from threading import Event
from typing import Any
from urllib.parse import quote

import httpx
from pydantic import ValidationError

from workers.errors import CancelledError, SettingError
from workers.protocol import Assignment, Batch, Claim, Heartbeat, Message, Progress, ReproducerQuery

logger = logging.getLogger(__name__)

CLAIM_PATIENCE_SECONDS = 10.0  # the tracker sends another message while work is due
PATIENCE_SECONDS = 600.0  # long enough for a server to restart


class ApiError(Exception):
    """The tracker refused, or stayed out of reach."""


class RefusedError(ApiError):
    """The tracker knows no such token or environment, so asking again is of no use."""


class Api:
    def __init__(self, url: str, token: str) -> None:
        """`url` is the server's address, with or without /api/runner."""
        base = parse_url(url.rstrip("/").removesuffix("/api/runner") + "/api/runner/")
        if base is None:
            raise SettingError(f"The tracker's address must be an http:// or https:// URL, not {url!r}.")
        self._client = httpx.Client(
            base_url=base,
            headers={"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
            timeout=httpx.Timeout(60, connect=5),
            **connection_options(base),
        )

    def heartbeat(self, heartbeat: Heartbeat) -> Assignment:
        """One short try, since the next heartbeat is the retry."""
        try:
            return Assignment.model_validate_json(self._post("heartbeat", heartbeat, Event(), patience=0).content)
        except ValidationError:
            raise ApiError(f"{self._client.base_url.netloc.decode()} does not answer as Allclose does.") from None

    def claim(self, claim: Claim, cancelled: Event) -> Batch | None:
        response = self._post("claim", claim, cancelled, CLAIM_PATIENCE_SECONDS)
        return None if response.status_code == HTTPStatus.NO_CONTENT else Batch.model_validate_json(response.content)

    def reproducers(self, digests: list[str], cancelled: Event) -> bytes:
        return self._post("reproducers", ReproducerQuery(digests=digests), cancelled, PATIENCE_SECONDS).content

    def report(self, lease: str, progress: Progress, cancelled: Event) -> bool:
        """Whether the lease still holds. Once cancelled, it makes one try only."""
        response = self._post(f"leases/{quote(lease, safe='')}/progress", progress, cancelled, PATIENCE_SECONDS)
        return response.status_code != HTTPStatus.GONE

    def send_reference(self, lease: str, job: int, bundle: bytes, origin: str, cancelled: Event) -> None:
        route = f"leases/{quote(lease, safe='')}/references/{job}?origin={quote(origin)}"
        self._post(route, bundle, cancelled, PATIENCE_SECONDS)

    def close(self) -> None:
        self._client.close()

    def _post(self, route: str, message: Message | bytes, cancelled: Event, patience: float) -> httpx.Response:
        content = message if isinstance(message, bytes) else message.model_dump_json()
        deadline, pause = time.monotonic() + patience, 0.05
        while True:
            try:
                timeout = 3 if cancelled.is_set() else 10 if not patience else httpx.USE_CLIENT_DEFAULT
                response = self._client.post(route, content=content, timeout=timeout)
            except httpx.TransportError as error:
                problem = f"The tracker at {self._client.base_url.netloc.decode()} is out of reach: {error}"
            else:
                if response.is_success or response.status_code == HTTPStatus.GONE:
                    return response
                if refusal := _refusal(response):
                    raise RefusedError(refusal)
                problem = f"The tracker answered {response.status_code} to {route}: {response.text[:200]}"
                if response.status_code == HTTPStatus.INTERNAL_SERVER_ERROR:  # more likely a fault than a restart
                    deadline = min(deadline, time.monotonic() + CLAIM_PATIENCE_SECONDS)
                elif not response.is_server_error and response.status_code != HTTPStatus.TOO_MANY_REQUESTS:
                    raise ApiError(problem)
            if time.monotonic() >= deadline:
                raise ApiError(problem)
            logger.debug("%s; trying again", problem)
            if cancelled.wait(pause):
                raise CancelledError
            pause = min(2 * pause, 2.0)


def parse_url(url: str) -> httpx.URL | None:
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        return None
    return parsed if parsed.scheme in ("http", "https") and parsed.host and (parsed.port or 0) < 2**16 else None


def connection_options(url: httpx.URL) -> dict[str, Any]:
    return {
        "trust_env": not _is_loopback(url.host),  # a proxy cannot reach our loopback, and must not see the token
        "verify": url.scheme == "https",  # loading certificates is slow
    }


def _refusal(response: httpx.Response) -> str:
    if response.status_code == HTTPStatus.UNAUTHORIZED:
        return "The tracker refused the runner token (401)."
    if response.status_code == HTTPStatus.NOT_FOUND:
        with suppress(ValueError, LookupError, TypeError):  # a proxy's 404 has no detail, and may pass
            return str(response.json()["detail"])
    return ""


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified
