"""The runner's calls to the routes of workers.protocol."""

import logging
import math
import time
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from threading import Event
from typing import Any
from urllib.parse import quote

import httpx
from pydantic import ValidationError

from workers import protocol
from workers.protocol import Assignment, Batch, Claim, Heartbeat, Message, PieceQuery, Progress, ReproducerQuery
from workers.shared.errors import CancelledError, SettingError
from workers.shared.http_client import connection_options, parse_url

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
        path = "/" + protocol.RUNNER_API
        base = parse_url(url.rstrip("/").removesuffix(path.rstrip("/")) + path)
        if base is None:
            raise SettingError(f"The tracker's address must be an http:// or https:// URL, not {url!r}.")
        self._client = httpx.Client(
            base_url=base,
            headers={"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
            timeout=httpx.Timeout(60, connect=5),
            **connection_options(base),
        )
        self.last_outage = -math.inf  # the monotonic time at which the tracker was last found out of reach

    def heartbeat(self, heartbeat: Heartbeat) -> Assignment:
        """One short try, since the next heartbeat is the retry."""
        response = self._post(protocol.HEARTBEAT_ROUTE, heartbeat, Event(), patience=0)
        try:
            return Assignment.model_validate_json(response.content)
        except ValidationError:
            raise ApiError(f"{self._client.base_url.netloc.decode()} does not answer as Allclose does.") from None

    def claim(self, claim: Claim, cancelled: Event) -> Batch | None:
        response = self._post(protocol.CLAIM_ROUTE, claim, cancelled, CLAIM_PATIENCE_SECONDS)
        return None if response.status_code == HTTPStatus.NO_CONTENT else Batch.model_validate_json(response.content)

    def reproducers(self, digests: list[str], cancelled: Event) -> bytes:
        return self._post(protocol.REPRODUCERS_ROUTE, ReproducerQuery(digests=digests), cancelled).content

    def piece(self, digest: str, start: int, cancelled: Event) -> bytearray:
        """Nothing, if the tracker has no such file."""
        content = bytearray()
        self._post(protocol.PIECE_ROUTE, PieceQuery(digest=digest, start=start), cancelled, into=content)
        return content

    def report(self, lease: str, progress: Progress, cancelled: Event) -> bool:
        """Whether the lease still holds. Once cancelled, it makes one try only."""
        response = self._post(protocol.PROGRESS_ROUTE.format(lease=quote(lease, safe="")), progress, cancelled)
        return response.status_code != HTTPStatus.GONE

    def send_reference(self, lease: str, job: int, bundle: Path, origin: str, cancelled: Event) -> None:
        route = protocol.REFERENCE_ROUTE.format(lease=quote(lease, safe=""), job=job)
        self._post(f"{route}?origin={quote(origin)}", bundle, cancelled)

    def close(self) -> None:
        self._client.close()

    def _post(
        self,
        route: str,
        message: Message | Path,
        cancelled: Event,
        patience: float = PATIENCE_SECONDS,
        into: bytearray | None = None,
    ) -> httpx.Response:
        """Tries for `patience` seconds. The first 500 brings the deadline forward, which tenacity has no rule for."""
        deadline, pause = time.monotonic() + patience, 0.05
        while True:
            try:
                timeout = 3 if cancelled.is_set() else 10 if not patience else httpx.USE_CLIENT_DEFAULT
                response = self._send(route, message, timeout, into)
            except httpx.TransportError as error:
                problem = f"The tracker at {self._client.base_url.netloc.decode()} is out of reach: {error}"
                self.last_outage = time.monotonic()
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
                else:
                    self.last_outage = time.monotonic()
            if time.monotonic() >= deadline:
                raise ApiError(problem)
            logger.debug("%s; trying again", problem)
            if cancelled.wait(pause):
                raise CancelledError
            pause = min(2 * pause, 2.0)

    def _send(self, route: str, message: Message | Path, timeout: Any, into: bytearray | None) -> httpx.Response:
        """A large answer goes `into` a buffer, since a response keeps its own until the garbage collector comes."""
        if isinstance(message, Path):
            with message.open("rb") as file:  # the tracker answers once it has stored it
                return self._client.post(route, content=file, timeout=httpx.Timeout(PATIENCE_SECONDS, connect=5))
        with self._client.stream("POST", route, content=message.model_dump_json(), timeout=timeout) as response:
            if into is not None and response.is_success:
                into[:] = b"".join(response.iter_bytes())
            else:
                response.read()
            return response


def _refusal(response: httpx.Response) -> str:
    if response.status_code == HTTPStatus.UNAUTHORIZED:
        return "The tracker refused the runner token (401)."
    if response.status_code == HTTPStatus.NOT_FOUND:
        with suppress(ValueError, LookupError, TypeError):  # a proxy's 404 has no detail, and may pass
            return str(response.json()["detail"])
    return ""
