"""A pull request's cases follow its head, and end when it closes."""

from tracker import lifecycle
from tracker.github.history import note
from tracker.github.reading import Snapshot
from tracker.models import Issue, Job, Project

ENDED = (Issue.UpstreamState.CLOSED, Issue.UpstreamState.MERGED)


def follow_pull(issue: Issue, snapshot: Snapshot) -> None:
    if snapshot.pull and snapshot.pull.head and issue.project.kind == Project.Kind.GIT:
        _follow_head(issue, snapshot.pull.head.sha)
    had_ended, issue.upstream_state = issue.upstream_state in ENDED, snapshot.state
    if snapshot.state in ENDED and issue.is_open and not had_ended:
        lifecycle.close(issue, Issue.Resolution.OBSOLETE, f"Closed as obsolete: the pull request was {snapshot.state}")
    elif snapshot.state not in ENDED and had_ended and issue.resolution == Issue.Resolution.OBSOLETE:
        lifecycle.reopen_with_pull_request(issue)


def _follow_head(issue: Issue, commit: str) -> None:
    details = {"ref": f"refs/pull/{issue.upstream_number}/head", "position": None}
    head, _ = issue.project.revisions.get_or_create(name=commit, defaults=details)
    if head != issue.pull_head:
        issue.pull_head = head
        Job.objects.filter(case__issue=issue, lease=None).delete()
        note(issue, f"The pull request's head is now {head}")
