"""`/allclose recheck`, `/allclose hold` and `/allclose test` in a comment, for people with write permission."""

import re
from dataclasses import dataclass
from functools import cache
from urllib.parse import quote

from markdown_it import MarkdownIt

from tracker.actions.evidence import recheck
from tracker.actions.issues import hold
from tracker.errors import UserError
from tracker.github.client import Client
from tracker.github.errors import Refused
from tracker.github.history import note
from tracker.github.payloads import Permission
from tracker.github.reading import DESCRIPTION, Snapshot
from tracker.models import Issue, Thread
from tracker.trials.comments import ask_from_pull_request

COMMAND = re.compile(r"(?im)^[ \t]*/allclose[ \t]+(recheck|hold|test)(?=[ \t]|$)")
WRITERS = ("admin", "maintain", "write")


@dataclass(frozen=True)
class Command:
    verb: str
    author: str
    allowed: bool
    description: str  # of the issue or pull request that it was written on


def new_commands(client: Client, thread: Thread, snapshot: Snapshot) -> list[Command]:
    """Editing an old comment gives no command."""
    repository = snapshot.address.repository

    @cache
    def may_write(login: str) -> bool:
        path = f"/repos/{repository}/collaborators/{quote(login, safe='')}/permission"
        try:
            return bool(login) and client.read(Permission, repository, path).permission in WRITERS
        except Refused:
            return False

    posts = [post for post in snapshot.posts if post.key != DESCRIPTION and post.key not in thread.digests]
    return [
        Command(verb, post.author.name, may_write(post.author.login), snapshot.issue.body)
        for post in posts
        for verb in _verbs(post.text)
    ]


def obey(issue: Issue, command: Command) -> None:
    try:
        if not command.allowed:
            raise UserError("GitHub shows no write permission for its author.")
        if command.verb == "hold":
            hold(issue, command.author)
        elif command.verb == "test":
            ask_from_pull_request(issue, command.description, command.author)
        else:
            recheck(issue, command.author)
    except UserError as error:
        note(issue, f"Ignored /allclose {command.verb}: {error}", command.author)


def _verbs(text: str) -> list[str]:
    """Those that start a line of plain text, not of a quotation or of code."""
    if "/allclose" not in text.lower():
        return []
    lines = "\n".join(
        token.content for token in MarkdownIt().parse(text) if token.type == "inline" and token.level == 1
    )
    return list(dict.fromkeys(verb.lower() for verb in COMMAND.findall(lines)))
