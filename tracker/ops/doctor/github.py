"""Checks, by reading only, that the credentials allow what each project's mode asks of each repository."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from django.conf import settings
from django.db.models import Q, QuerySet

from tracker.base.text import count
from tracker.integrations.github.client import Client, Credentials, can_write, is_configured
from tracker.integrations.github.errors import GitHubError, RateLimited, Refused
from tracker.integrations.github.payloads import Payload, parse
from tracker.integrations.github.polling import NO_CREDENTIALS
from tracker.integrations.github.transport import json_of
from tracker.models import Issue, Outgoing, Project
from tracker.ops.doctor.findings import Finding, Level, quoted


class Rights(NamedTuple):
    holder: str
    # Each of these is what would mend it, and empty if nothing needs to.
    cannot_comment: str = ""
    cannot_close: str = ""
    cannot_check: str = ""  # pull requests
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


def check_github() -> Iterator[Finding]:
    linked = [(project, *each) for project in Project.objects.all() for each in _repositories(project).items()]
    if not linked:
        yield Finding(Level.OK, "GitHub", "No project or issue is linked to it.")
    with Client() as client:
        for project, repository, mode in linked:
            subject = f"GitHub {repository} for {project}"
            if mode != Project.Mode.DRY_RUN and not can_write():
                yield Finding(Level.BROKEN, subject, f"The mode is {mode}, with no credentials.", NO_CREDENTIALS)
            elif not is_configured():
                yield Finding(Level.WARNING, subject, "It is not synced, as there are no credentials.", NO_CREDENTIALS)
            else:
                try:
                    yield _compare(_read_rights(client, repository), mode, project, repository, subject)
                except Refused as error:
                    remedy = "Check the name, and let the token or the App read the repository's issues."
                    yield Finding(Level.BROKEN, subject, f"It cannot be read: {quoted(error)}", remedy)
                except GitHubError as error:  # the others would fare no better
                    yield _outage(error)
                    break
    for project in Project.objects.all():
        yield from _unnamed(project)
        if failed := Outgoing.objects.of(project).filter(state=Outgoing.State.FAILED).count():
            remedy = (
                f"`allclose github outbox {project}` says why, and `allclose github sync {project} --retry` resends."
            )
            yield Finding(Level.WARNING, f"outbox of {project}", f"GitHub refused {count(failed, 'message')}.", remedy)


def _read_rights(client: Client, name: str) -> Rights:
    client.credentials = app = _App(client)
    reply = client.get(name, f"/repos/{name}")
    repository = parse(Repository, json_of(reply))
    client.get(name, f"/repos/{name}/issues?per_page=1")
    if grant := app.grant(name):
        may_write = grant.permissions.get("issues") == "write"
        may_check = all(grant.permissions.get(name) == "write" for name in ("pull_requests", "statuses"))
        rights = Rights(
            "the App",
            cannot_comment="" if may_write else "Give the App write access to issues",
            cannot_check="" if may_check else "Give the App write access to pull requests and commit statuses",
        )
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
    may_push = any(repository.permissions.get(role) for role in ("push", "maintain", "admin"))
    cannot_check = "" if may_push else f"Give {login or 'its account'} the write role there"
    if scopes is None:
        return Rights(holder, "", cannot_close, cannot_check, is_certain=False)
    enough = {"repo"} if repository.private else {"repo", "public_repo"}
    has_scope = enough & {scope.strip() for scope in scopes.split(",")}
    return Rights(holder, "" if has_scope else f"Give the token the scope {min(enough)}", cannot_close, cannot_check)


def _repositories(project: Project) -> dict[str, str]:
    """Each with the mode that applies there. Nothing is written to a linked pull request, or where nobody named."""
    linked = _linked(project).values_list("upstream_repository", flat=True).order_by("upstream_repository").distinct()
    named = [*linked.filter(linked_by_maintainer=True, is_pull_request=False), project.github_repository]
    read: dict[str, str] = {name.lower(): Project.Mode.DRY_RUN for name in linked}
    return read | {name.lower(): project.mode for name in named if name}


def _linked(project: Project) -> QuerySet[Issue]:
    return project.issues.exclude(Q(upstream_repository="") | Q(upstream_state="deleted"))


def _unnamed(project: Project) -> Iterator[Finding]:
    links = _linked(project).filter(linked_by_maintainer=False, is_pull_request=False)
    links = links.exclude(upstream_repository__iexact=project.github_repository)
    if project.mode != Project.Mode.DRY_RUN and (first := links.order_by("number").first()):
        place = f"{first.upstream_repository}#{first.upstream_number}"
        text = f"Nothing is written to {count(links.count(), 'link')} that no maintainer named, such as {place}."
        remedy = (
            f"`allclose issue link {project} {first.number} {place}` allows that one, "
            f"and `allclose project set {project} --github OWNER/REPO` a whole repository."
        )
        yield Finding(Level.WARNING, f"links of {project}", text, remedy)


def _compare(rights: Rights, mode: str, project: Project, repository: str, subject: str) -> Finding:
    if mode == Project.Mode.DRY_RUN:
        return Finding(Level.OK, subject, f"It can be read by {rights.holder}, and nothing is sent there.")
    if rights.cannot_comment:
        remedy = f"{rights.cannot_comment}, or run `allclose project set {project} --mode dry-run`."
        return Finding(Level.BROKEN, subject, f"The mode is {mode}, but {rights.holder} cannot comment.", remedy)
    if mode == Project.Mode.CLOSE and rights.cannot_close:
        remedy = f"{rights.cannot_close}, or run `allclose project set {project} --mode comment`."
        text = f"The mode is close, but {rights.holder} can close only the issues that it opened."
        return Finding(Level.BROKEN, subject, text, remedy)
    checks = project.check_pull_requests and project.is_at(repository)
    if checks and rights.cannot_check:
        remedy = f"{rights.cannot_check}, or run `allclose project set {project} --no-check-pull-requests`."
        return Finding(Level.BROKEN, subject, f"It checks pull requests, but {rights.holder} cannot report.", remedy)
    if not rights.is_certain:
        what = "issues, pull requests and commit statuses" if checks else "issues"
        text = f"It can be read by {rights.holder}. GitHub does not say whether a fine-grained token may write."
        return Finding(Level.UNCHECKED, subject, text, f"See that it has read and write access to {what} there.")
    return Finding(Level.OK, subject, f"The mode is {mode}, and {rights.holder} may do so.")


def _outage(error: GitHubError) -> Finding:
    if isinstance(error, RateLimited):
        return Finding(Level.WARNING, "GitHub", quoted(error), "Run `allclose doctor` again then.")
    names = ["APP_ID", "APP_KEY"] if settings.GITHUB_APP_ID else ["TOKEN"]
    remedy = f"Check the network, ALLCLOSE_GITHUB_API and {' and '.join(f'ALLCLOSE_GITHUB_{name}' for name in names)}."
    return Finding(Level.BROKEN, "GitHub", quoted(error), remedy)
