"""Fetching all that is needed of one upstream issue, so that storing it needs no network."""

from dataclasses import dataclass

from tracker.github.addresses import Address, address_in, site_url
from tracker.github.client import Client
from tracker.github.errors import Refused
from tracker.github.messages import MARKER
from tracker.github.payloads import Comment, Pull, UpstreamEvent, UpstreamIssue, User, parse
from tracker.github.transport import json_of

DESCRIPTION = "description"


@dataclass(frozen=True)
class Post:
    """The description or a comment."""

    key: str
    author: User
    text: str
    url: str


@dataclass(frozen=True)
class Snapshot:
    address: Address  # where it is now
    issue: UpstreamIssue
    etag: str
    comments: list[Comment]
    posts: list[Post]  # without our own comments
    turns: list[UpstreamEvent]  # closes and reopens, oldest first
    pull: Pull | None

    @property
    def state(self) -> str:
        return "merged" if self.pull and (self.pull.merged or self.pull.merged_at) else self.issue.state


def read_upstream(client: Client, address: Address, etag: str = "") -> Snapshot | None:
    """None if it has not changed since `etag`."""
    reply = client.get(address.repository, address.path, etag)
    if reply.status_code == 304:
        return None
    issue = parse(UpstreamIssue, json_of(reply))
    if reply.history:
        address = issue.address or address_in(str(reply.url)) or address
    comments = _comments(client, address)
    turns = _turns(client, address)
    if turns and (turns[-1].event == "closed") != (issue.state == "closed"):
        issue = client.read(UpstreamIssue, address.repository, address.path)  # it changed while we read
    pull = None if issue.pull_request is None else _pull(client, address)
    page = f"{site_url()}/{address.repository}/issues/{address.number}"
    posts = [Post(DESCRIPTION, issue.user, issue.body, page)] + [
        Post(str(comment.id), comment.user, comment.body, f"{page}#issuecomment-{comment.id}")
        for comment in comments
        if not _is_ours(client, address, comment)
    ]
    return Snapshot(address, issue, reply.headers.get("etag", ""), comments, posts, turns, pull)


def _is_ours(client: Client, address: Address, comment: Comment) -> bool:
    """Anyone can paste a marker, and the owner of a personal token writes comments too. So both must fit."""
    return bool(MARKER.search(comment.body)) and client.credentials.login(address.repository) in (
        "",
        comment.user.login,
    )


def _comments(client: Client, address: Address) -> list[Comment]:
    return list(client.read_all(Comment, address.repository, f"{address.path}/comments"))


def _turns(client: Client, address: Address) -> list[UpstreamEvent]:
    for listing in ("events", "timeline"):
        try:
            events = client.read_all(UpstreamEvent, address.repository, f"{address.path}/{listing}")
            return [event for event in events if event.event in ("closed", "reopened")]
        except Refused:
            continue
    return []


def _pull(client: Client, address: Address) -> Pull:
    try:
        return client.read(Pull, address.repository, f"/repos/{address.repository}/pulls/{address.number}")
    except Refused:
        return Pull()
