"""Making a message, in the transaction of the close or reopen that it tells of."""

from tracker.github.messages import compose, new_marker
from tracker.models import Event, Outgoing, Project


def announce(event: Event) -> Event:
    issue = event.issue
    if not issue.upstream_number or issue.is_pull_request:
        return event
    mode, marker = issue.project.mode, new_marker()
    # A dry run shows the most that could be sent.
    action = Outgoing.Action.REOPEN if issue.is_open else Outgoing.Action.CLOSE
    if mode == Project.Mode.COMMENT:
        action = Outgoing.Action.COMMENT
    issue.outgoing.create(
        event=event,
        repository=issue.upstream_repository,
        number=issue.upstream_number,
        mode=mode,
        action=action,
        body=compose(issue, action, marker),
        marker=marker,
        state=Outgoing.State.DRY_RUN if mode == Project.Mode.DRY_RUN else Outgoing.State.PENDING,
    )
    return event
