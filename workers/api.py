"""The runner's side of the routes in workers.protocol."""

import ipaddress
import logging
import time
from http import HTTPStatus
from threading import Event
from urllib.parse import quote

import httpx

from workers.errors import CancelledError
from workers.protocol import Batch, Claim, Message, Progress, ReproducerQuery

logger = logging.getLogger(__name__)

CLAIM_PATIENCE_SECONDS = 10.0  # the tracker sends another message while work is due
PATIENCE_SECONDS = 600.0  # long enough for a server to restart


class ApiError(Exception):
    """The tracker refused, or stayed out of reach."""


class Api:
    def __init__(self, url: str, token: str) -> None:
        """`url` is the server's address, with or without /api/runner."""
        base = httpx.URL(url.rstrip("/").removesuffix("/api/runner") + "/api/runner/")
        local = _is_loopback(base.host)
        self._client = httpx.Client(
            base_url=base,
            headers={"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
            timeout=httpx.Timeout(60, connect=5),
            trust_env=not local,  # a proxy cannot reach our loopback, and must not see the token
            verify=base.scheme == "https",  # loading certificates is slow
        )

    def claim(self, claim: Claim, cancelled: Event) -> Batch | None:
        response = self._post("claim", claim, cancelled, CLAIM_PATIENCE_SECONDS)
        return None if response.status_code == HTTPStatus.NO_CONTENT else Batch.model_validate_json(response.content)

    def reproducers(self, digests: list[str], cancelled: Event) -> bytes:
        return self._post("reproducers", ReproducerQuery(digests=digests), cancelled, PATIENCE_SECONDS).content

    def report(self, lease: str, progress: Progress, cancelled: Event) -> bool:
        """Whether the lease still holds. Once cancelled, it makes one try only."""
        response = self._post(f"leases/{quote(lease, safe='')}/progress", progress, cancelled, PATIENCE_SECONDS)
        return response.status_code != HTTPStatus.GONE

    def close(self) -> None:
        self._client.close()

    def _post(self, route: str, message: Message, cancelled: Event, patience: float) -> httpx.Response:
        content = message.model_dump_json()
        deadline, pause = time.monotonic() + patience, 0.05
        while True:
            try:
                timeout = 3 if cancelled.is_set() else httpx.USE_CLIENT_DEFAULT
                response = self._client.post(route, content=content, timeout=timeout)
            except httpx.TransportError as error:
                problem = f"The tracker at {self._client.base_url.netloc.decode()} is out of reach: {error}"
            else:
                if response.is_success or response.status_code == HTTPStatus.GONE:
                    return response
                problem = f"The tracker answered {response.status_code} to {route}: {response.text[:200]}"
                if response.status_code == HTTPStatus.INTERNAL_SERVER_ERROR:  # more likely a fault than a restart
                    deadline = min(deadline, time.monotonic() + CLAIM_PATIENCE_SECONDS)
                elif not response.is_server_error and response.status_code != HTTPStatus.TOO_MANY_REQUESTS:
                    raise ApiError(problem)
            if time.monotonic() > deadline:
                raise ApiError(problem)
            logger.debug("%s; trying again", problem)
            if cancelled.wait(pause):
                raise CancelledError
            pause = min(2 * pause, 2.0)


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified
