"""Credentials: a GitHub App where it is installed, and a token everywhere else."""

import time
from pathlib import Path

from django.conf import settings

from tracker.github.errors import Refused, Unreachable
from tracker.github.payloads import App, Installation, InstallationToken, User, parse
from tracker.github.transport import Transport, json_of

SECONDS_TO_KEEP = 50 * 60  # an installation's token lasts an hour


def can_write() -> bool:
    return bool(settings.GITHUB_TOKEN or settings.GITHUB_APP_ID)


def is_configured() -> bool:
    """If not, nothing calls GitHub but an import by URL."""
    return can_write() or bool(settings.GITHUB_API)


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
            self._installed[repository] = token, time.time() + (SECONDS_TO_KEEP if token else 60)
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
