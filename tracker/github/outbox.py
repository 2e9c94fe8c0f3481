"""Making a message, in the transaction of the event that it tells of."""

from tracker.github.messages import compose, link_to, new_marker
from tracker.models import Event, Issue, Outgoing, Project


def announce(event: Event) -> Event:
    issue = event.issue
    if not issue.upstream_number or issue.is_pull_request:
        return event
    mode, marker = issue.project.mode, new_marker()
    # A dry run shows the most that could be sent.
    action = Outgoing.Action.REOPEN if issue.is_open else Outgoing.Action.CLOSE
    if mode == Project.Mode.COMMENT:
        action = Outgoing.Action.COMMENT
    _store(event, action, issue.upstream_repository, issue.upstream_number, compose(issue, action, marker), marker)
    return event


def enqueue(event: Event, action: Outgoing.Action, repository: str, number: int, text: str) -> None:
    """A new issue or a reply."""
    marker = new_marker()
    _store(event, action, repository, number, f"{text}\n\n{link_to(event.issue)}\n\n{marker}", marker)


def _store(event: Event, action: Outgoing.Action, repository: str, number: int, body: str, marker: str) -> None:
    mode = event.issue.project.mode
    event.issue.outgoing.create(
        event=event,
        repository=repository,
        number=number,
        mode=mode,
        action=action,
        body=body,
        marker=marker,
        state=Outgoing.State.DRY_RUN if mode == Project.Mode.DRY_RUN else Outgoing.State.PENDING,
    )


def refresh_dry_run(issue: Issue) -> None:
    """Show what would be sent now, if the newest close or reopen has a message that is only for show."""
    turn = issue.events.filter(kind__in=[Event.Kind.CLOSED, Event.Kind.REOPENED]).order_by("pk").last()
    if turn and (message := issue.outgoing.filter(event=turn, state=Outgoing.State.DRY_RUN).first()):
        message.body = compose(issue, message.action, message.marker)
        message.save(update_fields=["body"])
