"""Cases from a description and its comments.

Anyone may write these. Once imported, they can only add a case, unapproved, which keeps the issue open.
"""

import hashlib
from dataclasses import dataclass

from tracker import reports
from tracker.actions.importing import case_name, import_report
from tracker.actions.reproducers import conformance_suite
from tracker.errors import UserError
from tracker.github.history import note
from tracker.github.reading import DESCRIPTION, Post, Snapshot
from tracker.masking.known import without_secrets
from tracker.models import Issue, Outgoing, Project, Thread
from tracker.text import clean


@dataclass(frozen=True)
class Parsed:
    post: Post
    failures: list[reports.Failure]


def digests(snapshot: Snapshot) -> dict[str, str]:
    return {post.key: hashlib.sha256(post.text.encode()).hexdigest()[:16] for post in snapshot.posts}


def changed_posts(thread: Thread, snapshot: Snapshot) -> list[Post]:
    now = digests(snapshot)
    return [post for post in snapshot.posts if thread.digests.get(post.key) != now[post.key]]


def failures_in(post: Post) -> list[reports.Failure]:
    try:
        return reports.read_text(without_secrets(post.text)).failures
    except UserError:  # one hostile comment must not hide the others
        return []


def parse_posts(project: Project, posts: list[Post]) -> list[Parsed]:
    """The slow part, for outside a transaction: ONNX's tests may have to be fetched."""
    parsed, suite = [Parsed(post, failures_in(post)) for post in posts], conformance_suite(project)
    for each in parsed:
        suite.find_reported((failure.test for failure in each.failures), each.post.text)
    return parsed


def store_post(issue: Issue, parsed: Parsed, actor: str, *, vouched: bool) -> None:
    """Unless a person `vouched` for the post, even ONNX's own tests wait for approval."""
    post, known = parsed.post, set(issue.cases.values_list("name", flat=True))
    may_describe_known = vouched and post.key == DESCRIPTION
    failures = [failure for failure in parsed.failures if may_describe_known or case_name(failure) not in known]
    if not failures and (post.key != DESCRIPTION or not post.text.strip()):
        return
    imported = import_report(
        issue.project,
        post.text,
        actor,
        source=post.url,
        number=issue.number,
        report=reports.Report(failures),
    )
    if not vouched:
        issue.cases.filter(pk__in=[case.pk for case in imported.added]).update(approved=False)


def follow_posts(issue: Issue, thread: Thread, posts: list[Post], parsed: list[Parsed]) -> None:
    """What was written or edited since the last reading."""
    for post in posts:
        if post.key == DESCRIPTION:
            note(issue, "The description was edited upstream")
        else:
            verb = "Edited a comment" if post.key in thread.digests else "Commented"
            start = clean(" ".join(without_secrets(post.text).split()), 200)
            note(issue, f"{verb} upstream: {start}", post.author.name)
    if issue.is_open or issue.outgoing.filter(state=Outgoing.State.PENDING).exists():
        for each in parsed:
            store_post(issue, each, each.post.author.name, vouched=False)
