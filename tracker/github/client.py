"""Reads are tried again, within limits. Writes never are: that is for the outbox to decide."""

import time
from collections.abc import Iterator

import httpx
from django.utils import timezone

from tracker.github import pacing
from tracker.github.auth import Credentials
from tracker.github.errors import Faulted, RateLimited, Unanswered, Unnamed, Unreachable
from tracker.github.payloads import P, parse
from tracker.github.transport import Transport, json_of
from tracker.models import Outgoing

SECONDS_BEFORE_REREADING = (0.5, 1.0, 2.0)
MOST_PAGES = 300


class Client(Transport):
    def __init__(self, patience: float = 0) -> None:
        """`patience` is how many seconds, in all, may be spent on waiting."""
        super().__init__()
        self.patience = patience
        self.credentials = Credentials(self)

    def wait(self, seconds: float) -> bool:
        seconds = max(seconds, 0.05)
        if seconds > self.patience:
            return False
        self.patience -= seconds
        time.sleep(seconds)
        return True

    def get(self, repository: str, path: str, etag: str = "") -> httpx.Response:
        delays = iter(SECONDS_BEFORE_REREADING)
        while True:
            started = time.monotonic()
            try:
                return self.request("GET", path, self.credentials.token(repository), etag=etag)
            except RateLimited as limit:
                if not self.wait(max((limit.until - timezone.now()).total_seconds(), SECONDS_BEFORE_REREADING[0])):
                    raise
            except Faulted as fault:
                if isinstance(fault, Unanswered):
                    self.patience -= time.monotonic() - started
                if (delay := next(delays, None)) is None or not self.wait(delay):
                    raise
            except Unreachable:
                self.credentials.forget()  # an installation's token may have been revoked
                raise

    def read(self, shape: type[P], repository: str, path: str) -> P:
        return parse(shape, json_of(self.get(repository, path)))

    def read_all(self, shape: type[P], repository: str, path: str, **query: str) -> Iterator[P]:
        path = f"{path}?{httpx.QueryParams(per_page=100, **query)}"
        for _ in range(MOST_PAGES):
            reply = self.get(repository, path)
            items = json_of(reply)
            if not isinstance(items, list):
                raise Faulted("GitHub's answer is not a list.")
            yield from (parse(shape, item) for item in items)
            if "next" not in reply.links:
                return
            path = str(reply.url.join(reply.links["next"]["url"]))
        raise Faulted("GitHub's list does not end.")

    def write(self, shape: type[P], method: str, message: Outgoing, within: str, **body: str) -> P:
        """Every write passes here. `within` is its path in the message's repository."""
        repository = message.repository
        token = self.credentials.token(repository)
        if not message.goes_to_named_place():
            raise Unnamed(f"No maintainer has named {repository}, so Allclose writes nothing there.")
        try:
            reply = self.request(method, f"/repos/{repository}/{within}", token, body)
        finally:
            pacing.note_write()
        if reply.status_code != (201 if method == "POST" else 200):
            raise Faulted(f"GitHub answered a write with {reply.status_code}.")
        return parse(shape, json_of(reply))
