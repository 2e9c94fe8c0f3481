"""Calls GitHub as the App where it is installed, and with the token everywhere else.

A failed read is tried again, within limits. A write never is, since only its delivery can tell whether it landed.
"""

import time
from collections.abc import Iterator
from pathlib import Path

import httpx
from django.conf import settings
from django.utils import timezone

from tracker.integrations.github.errors import Faulted, RateLimited, Refused, Unanswered, Unnamed, Unreachable
from tracker.integrations.github.payloads import App, Installation, InstallationToken, P, User, parse
from tracker.integrations.github.transport import Transport, json_of, record_write
from tracker.models import Outgoing

SECONDS_TO_KEEP_TOKEN = 50 * 60  # an installation's token lasts an hour
SECONDS_BEFORE_REREADING = (0.5, 1.0, 2.0)
MOST_PAGES = 300


def can_write() -> bool:
    return bool(settings.GITHUB_TOKEN or settings.GITHUB_APP_ID)


def is_configured() -> bool:
    """If not, nothing calls GitHub but an import by URL."""
    return can_write() or bool(settings.GITHUB_API)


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
        # Not a retry library: all the calls of a command draw on one budget of waiting.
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
        yield from self.read_from(shape, repository, self.first_page(repository, path, "", **query))

    def first_page(self, repository: str, path: str, etag: str, **query: str) -> httpx.Response:
        return self.get(repository, f"{path}?{httpx.QueryParams(per_page=100, **query)}", etag)

    def read_from(self, shape: type[P], repository: str, reply: httpx.Response) -> Iterator[P]:
        """The items of this page, and then those of each next one."""
        for _ in range(MOST_PAGES):
            items = json_of(reply)
            if not isinstance(items, list):
                raise Faulted("GitHub's answer is not a list.")
            yield from (parse(shape, item) for item in items)
            if "next" not in reply.links:
                return
            reply = self.get(repository, str(reply.url.join(reply.links["next"]["url"])))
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
            record_write()
        if reply.status_code != (201 if method == "POST" else 200):
            raise Faulted(f"GitHub answered a write with {reply.status_code}.")
        return parse(shape, json_of(reply))


class Credentials:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._installed: dict[str, tuple[str, float]] = {}
        self._logins: dict[bool, str] = {}

    def token(self, repository: str) -> str:
        return self._installation_token(repository) or str(settings.GITHUB_TOKEN)

    def login(self, repository: str) -> str:
        """The account that we act as there, or "" if GitHub will not say."""
        as_app = bool(self._installation_token(repository))
        if as_app not in self._logins:
            try:
                self._logins[as_app] = self._app_login() if as_app else self._user_login()
            except Refused:
                self._logins[as_app] = ""
        return self._logins[as_app]

    def forget(self) -> None:
        self._installed.clear()

    def _app_login(self) -> str:
        slug = parse(App, self._as_app("GET", "/app")).slug
        return slug and f"{slug}[bot]"

    def _user_login(self) -> str:
        token = settings.GITHUB_TOKEN
        return parse(User, json_of(self._transport.request("GET", "/user", token))).login if token else ""

    def _installation_token(self, repository: str) -> str:
        if not settings.GITHUB_APP_ID:
            return ""
        token, expires = self._installed.get(repository, ("", 0.0))
        if time.time() >= expires:
            try:
                installation = parse(Installation, self._as_app("GET", f"/repos/{repository}/installation"))
                path = f"/app/installations/{installation.id}/access_tokens"
                token = parse(InstallationToken, self._as_app("POST", path)).token
            except Refused:
                token = ""
            self._installed[repository] = token, time.time() + (SECONDS_TO_KEEP_TOKEN if token else 60)
        return token

    def _as_app(self, method: str, path: str) -> object:
        return json_of(self._transport.request(method, path, _signed_claim()))


def _signed_claim() -> str:
    import jwt  # slow to import, and only an App needs it

    key, now = settings.GITHUB_APP_KEY, int(time.time())
    try:
        pem = key if key.startswith("-----") else Path(key).expanduser().read_text()
        return jwt.encode({"iss": settings.GITHUB_APP_ID, "iat": now - 60, "exp": now + 540}, pem, "RS256")
    except (OSError, ValueError, TypeError, AttributeError, jwt.PyJWTError) as error:
        raise Unreachable("ALLCLOSE_GITHUB_APP_KEY should be the App's private key, or the path to it.") from error
