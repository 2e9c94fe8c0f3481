"""Obeys `/allclose recheck`, `/allclose hold` and `/allclose test` in comments by people with write permission."""

import re
from dataclasses import dataclass
from functools import cache, partial
from urllib.parse import quote

from markdown_it import MarkdownIt

from tracker.base.errors import UserError
from tracker.integrations.github.client import Client
from tracker.integrations.github.errors import Refused
from tracker.integrations.github.payloads import Permission
from tracker.integrations.github.reading import DESCRIPTION, Snapshot
from tracker.investigations.trials import ask
from tracker.issues.actions import hold
from tracker.issues.cases import recheck
from tracker.models import Issue, Thread
from tracker.models.addresses import Address
from tracker.review.lifecycle import note

COMMAND = re.compile(r"(?im)^[ \t]*/allclose[ \t]+(recheck|hold|test)(?=[ \t]|$)")
WRITERS = ("admin", "maintain", "write")
# GitHub's closing keywords, before `#12`, `owner/repo#12` or an issue's URL.
FIXES = re.compile(
    r"(?i)\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):?\s+(?:https?://[^/\s]+/)?"
    r"(?P<repository>[\w.-]{1,100}/[\w.-]{1,100})?(?:#|/issues/)(?P<number>[1-9]\d{0,8})\b"
)


@dataclass(frozen=True)
class Command:
    verb: str
    author: str
    allowed: bool
    description: str  # of the issue or pull request that it was written on


def new_commands(client: Client, thread: Thread, snapshot: Snapshot) -> list[Command]:
    """Editing an old comment gives no command."""
    is_allowed = cache(partial(may_write, client, snapshot.address.repository))
    posts = [post for post in snapshot.posts if post.key != DESCRIPTION and post.key not in thread.digests]
    return [
        Command(verb, post.author.name, is_allowed(post.author.login), snapshot.issue.body)
        for post in posts
        for verb in dict.fromkeys(verb.lower() for verb in COMMAND.findall(own_words(post.text)))
    ]


def may_write(client: Client, repository: str, login: str) -> bool:
    path = f"/repos/{repository}/collaborators/{quote(login, safe='')}/permission"
    try:
        # GitHub tells an anonymous reader nobody's permission, and its 401 would pass for a bad token.
        can_ask = bool(login and client.credentials.token(repository))
        return can_ask and client.read(Permission, repository, path).permission in WRITERS
    except Refused:
        return False


def obey(issue: Issue, command: Command) -> None:
    try:
        if not command.allowed:
            raise UserError("GitHub shows no write permission for its author.")
        if command.verb == "hold":
            hold(issue, command.author)
        elif command.verb == "test":
            _try_pull_request(issue, command.description, command.author)
        else:
            recheck(issue, command.author)
    except UserError as error:
        note(issue, f"Ignored /allclose {command.verb}: {error}", command.author)


def own_words(text: str) -> str:
    """The lines that may give a command: plain text, not a quotation or code."""
    if "/allclose" not in text.lower():
        return ""
    return "\n".join(token.content for token in MarkdownIt().parse(text) if token.type == "inline" and token.level == 1)


def _try_pull_request(pull: Issue, description: str, actor: str) -> None:
    """Asks to try its head on each issue that its description says it fixes or, with none, on its own cases."""
    pull.refresh_from_db()
    if not (pull.is_pull_request and pull.pull_head and pull.upstream_number):
        raise UserError("It is for a pull request to a project that tracks git.")
    address = Address(pull.upstream_repository, pull.upstream_number)
    for issue in _fixed_issues(pull, description) or [pull]:
        try:
            ask(issue.project, pull.pull_head, f"refs/pull/{address.number}/head", actor, issue, address)
        except UserError as error:
            note(pull, f"Ignored /allclose test: {error}", actor)


def _fixed_issues(pull: Issue, description: str) -> list[Issue]:
    named = {
        ((found["repository"] or pull.upstream_repository).lower(), int(found["number"]))
        for found in FIXES.finditer(description)
    }
    linked = pull.project.issues.filter(upstream_number__in=[number for _, number in named][:100]).order_by("pk")
    return [issue for issue in linked if (issue.upstream_repository.lower(), issue.upstream_number) in named]
