"""What a fake GitHub holds, and what people do there."""

import itertools
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache

from tests.integrations.schemas import shaped

REPOSITORY = "acme/kernels"
BOT = "allclose-bot"
IDS = itertools.count(2**33)  # GitHub's have outgrown 32 bits


def user(login):
    return shaped("SimpleUser", login=login) if login else None


@cache
def repository_of(owner):
    return shaped("Repository", id=next(IDS), full_name=f"{owner}/kernels" if owner else REPOSITORY, fork=bool(owner))


@dataclass
class Upstream:
    """An issue or, with a `head`, a pull request."""

    number: int
    body: str | None = None
    title: str = "Dense is wrong"
    repository: str = REPOSITORY
    author: str | None = "reporter"
    labels: tuple = ()
    head: str | None = None
    base: str = "main"
    fork: str | None = ""  # its owner, or None once it is deleted
    draft: bool = False
    merged: bool = False
    deleted: bool = False
    state: str = "open"
    state_reason: str | None = None
    closed_by: str | None = None
    created_at: str = "2023-05-06T07:08:09Z"
    updated_at: str = "2023-05-06T07:08:09Z"
    comments: list = field(default_factory=list)
    events: list = field(default_factory=list)

    @property
    def url(self):
        return f"https://github.com/{self.repository}/{'pull' if self.head else 'issues'}/{self.number}"

    def comment(self, login, body):
        self.comments.append(shaped("IssueComment", id=next(IDS), user=user(login), body=body))
        self.touch()
        return self.comments[-1]

    def change(self, **details):
        vars(self).update(details)
        self.touch()

    def touch(self):
        self.updated_at = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"

    def matches(self, word):
        """One word of a search."""
        match word.split(":", 1):
            case ["repo", name]:
                return name.lower() == self.repository
            case ["is" | "state", value]:
                return value in (self.state, "pull-request" if self.head else "issue")
            case ["label", name]:
                return name in self.labels
            case ["created", bound] if bound.startswith(">="):
                return self.created_at >= bound[2:]
        return word.lower() in f"{self.title} {self.body}".lower()

    def close(self, login, reason="completed"):
        self.turn(login, "closed", reason)

    def mark_as_duplicate(self, login, original):
        self.comment(login, f"Duplicate of {original}")
        self.events.append((next(IDS), "marked_as_duplicate", login))

    def reopen(self, login):
        self.turn(login, "open", "reopened")

    def turn(self, login, state, reason):
        if state != self.state:
            self.state, self.state_reason, self.closed_by = state, reason, login if state == "closed" else None
            self.events.append((next(IDS), "closed" if state == "closed" else "reopened", login))
            self.touch()

    def said_by(self, login=BOT):
        return [comment["body"] for comment in self.comments if (comment["user"] or {}).get("login") == login]

    def as_issue(self):
        pull = {"pull_request": shaped("IssuePropPullRequest")} if self.head else {}
        return shaped(
            "Issue",
            **{name: getattr(self, name) for name in ("number", "title", "body", "state", "state_reason")},
            **pull,
            html_url=self.url,
            user=user(self.author),
            closed_by=user(self.closed_by),
            labels=list(self.labels),
            comments=len(self.comments),
            created_at=self.created_at,
            updated_at=self.updated_at,
        )

    def as_search_result(self):
        own = {name: getattr(self, name) for name in ("number", "title", "state", "created_at", "updated_at")}
        return shaped("IssueSearchResultItem", **own, html_url=self.url, user=user(self.author))

    def as_pull(self):
        return self._pull("PullRequest", merged=self.merged)

    def as_listed_pull(self):
        return self._pull("PullRequestSimple")

    def _pull(self, schema, **more):
        source = None if self.fork is None else repository_of(self.fork)
        return shaped(
            schema,
            **{name: getattr(self, name) for name in ("number", "state", "draft", "updated_at")},
            **more,
            user=user(self.author),
            merged_at=self.updated_at if self.merged else None,
            head=shaped(f"{schema}PropHead", sha=self.head, repo=source),
            base=shaped(f"{schema}PropBase", ref=self.base, repo=repository_of("")),
        )
