"""What GitHub says that the credentials may do in a repository."""

from typing import Any, NamedTuple

from django.conf import settings

from tracker.github.auth import Credentials
from tracker.github.client import Client
from tracker.github.errors import Refused
from tracker.github.payloads import Payload, parse
from tracker.github.transport import json_of


class Rights(NamedTuple):
    holder: str
    # Each of these is what would mend it, and empty if nothing needs to.
    cannot_comment: str = ""
    cannot_close: str = ""
    is_certain: bool = True


class Repository(Payload):
    private: bool = False
    archived: bool = False
    permissions: dict[str, Any] = {}  # the account's, which may be more than its token's


class Grant(Payload):
    permissions: dict[str, Any] = {}


class _App(Credentials):
    def grant(self, repository: str) -> Grant | None:
        """None where the App is not installed, or may not act, and the token is used."""
        try:
            if self._installation_token(repository):
                return parse(Grant, self._as_app("GET", f"/repos/{repository}/installation"))
        except Refused:
            pass
        return None


def read_rights(client: Client, name: str) -> Rights:
    client.credentials = app = _App(client)
    reply = client.get(name, f"/repos/{name}")
    repository = parse(Repository, json_of(reply))
    client.get(name, f"/repos/{name}/issues?per_page=1")
    if grant := app.grant(name):
        may_write = grant.permissions.get("issues") == "write"
        rights = Rights("the App", "" if may_write else "Give the App write access to issues")
    elif settings.GITHUB_TOKEN:
        rights = _of_token(app.login(name), repository, reply.headers.get("x-oauth-scopes"))
    else:
        rights = Rights("an anonymous visitor", "Install the App there, set ALLCLOSE_GITHUB_TOKEN")
    return rights._replace(cannot_comment="Unarchive the repository") if repository.archived else rights


def _of_token(login: str, repository: Repository, scopes: str | None) -> Rights:
    """Only a classic token has scopes."""
    holder = f"the token of {login}" if login else "the token"
    may_triage = any(repository.permissions.get(role) for role in ("triage", "push", "maintain", "admin"))
    cannot_close = "" if may_triage else f"Give {login or 'its account'} the triage role there"
    if scopes is None:
        return Rights(holder, "", cannot_close, is_certain=False)
    enough = {"repo"} if repository.private else {"repo", "public_repo"}
    has_scope = enough & {scope.strip() for scope in scopes.split(",")}
    return Rights(holder, "" if has_scope else f"Give the token the scope {min(enough)}", cannot_close)
