"""What a fake GitHub holds, and what people do there."""

import itertools
from dataclasses import dataclass, field

from tests.github.schemas import shaped

REPOSITORY = "acme/kernels"
BOT = "allclose-bot"
IDS = itertools.count(2**33)  # GitHub's have outgrown 32 bits


def user(login):
    return shaped("SimpleUser", login=login) if login else None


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
    merged: bool = False
    deleted: bool = False
    state: str = "open"
    state_reason: str | None = None
    closed_by: str | None = None
    comments: list = field(default_factory=list)
    events: list = field(default_factory=list)

    @property
    def url(self):
        return f"https://github.com/{self.repository}/{'pull' if self.head else 'issues'}/{self.number}"

    def comment(self, login, body):
        self.comments.append(shaped("IssueComment", id=next(IDS), user=user(login), body=body))
        return self.comments[-1]

    def close(self, login):
        self.turn(login, "closed", "completed")

    def reopen(self, login):
        self.turn(login, "open", "reopened")

    def turn(self, login, state, reason):
        if state != self.state:
            self.state, self.state_reason, self.closed_by = state, reason, login if state == "closed" else None
            self.events.append((next(IDS), "closed" if state == "closed" else "reopened", login))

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
            created_at="2023-05-06T07:08:09Z",
        )

    def as_pull(self):
        head = shaped("PullRequestPropHead", sha=self.head)
        return shaped("PullRequest", number=self.number, state=self.state, merged=self.merged, head=head)
