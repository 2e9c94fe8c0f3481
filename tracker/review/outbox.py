"""Storing messages for GitHub and for a project's webhook, in the transaction of the event that they are about.

Nothing here reaches the network. `tracker.integrations` sends what is stored, so no message is lost in a crash.
"""

import html

from django.conf import settings

from tracker.base.text import clean
from tracker.models import Event, Issue, Outgoing, Project
from tracker.review.comments import compose, link_to, new_marker
from tracker.security.masking import for_outsiders

LONGEST_LINE = 500
WORD_JOINER = "\u2060"


def announce(event: Event) -> Event:
    """Store the comment on a close or a reopening, for the linked GitHub issue."""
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
    """Store a new GitHub issue, or a reply."""
    marker = new_marker()
    _store(event, action, repository, number, f"{text}\n\n{link_to(event.issue)}\n\n{marker}", marker)


def supersede(message: Outgoing) -> None:
    """Store a status or the text of a pull request's comment, unless the last one says the same."""
    message.mode = message.current_project().mode
    message.state = _first_state(message.mode)
    last = message.versions().last()
    is_out = last and last.state in (Outgoing.State.PENDING, Outgoing.State.SENT)
    if last and is_out and (last.body, last.status, last.link) == (message.body, message.status, message.link):
        return
    message.versions().filter(state=Outgoing.State.DRY_RUN).delete()
    message.save()


def _first_state(mode: str) -> Outgoing.State:
    return Outgoing.State.DRY_RUN if mode == Project.Mode.DRY_RUN else Outgoing.State.PENDING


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
        state=_first_state(mode),
    )


def refresh_dry_run(issue: Issue) -> None:
    """Show what would be sent now, if the newest close or reopen has a message that is only for show."""
    turn = issue.events.filter(kind__in=[Event.Kind.CLOSED, Event.Kind.REOPENED]).order_by("pk").last()
    if turn and (message := issue.outgoing.filter(event=turn, state=Outgoing.State.DRY_RUN).first()):
        message.body = compose(issue, message.action, message.marker)
        message.save(update_fields=["body"])


def notify(event: Event) -> Event:
    """Store a notice for the project's webhook, if it has one."""
    issue = event.issue
    # Asked anew, as the issue may have been loaded before the webhook was set.
    if project := Project.objects.filter(pk=issue.project_id).exclude(webhook_url="").first():
        name = f"<{settings.SITE_URL}{issue.get_absolute_url()}|{issue}>" if settings.SITE_URL else str(issue)
        by = f" ({escape(event.actor)})" if event.actor else ""
        project.notices.create(text=f"{name}: {escape(issue.title)}\n{escape(event.text)}{by}")
    return event


def escape(text: str) -> str:
    """One line that can neither ping nor forge a link.

    Slack needs only its three entities. Mattermost and Discord also act on a bare `@here` and on `[text](url)`.
    """
    line = html.escape(clean(" ".join(for_outsiders(text).split()), LONGEST_LINE), quote=False)
    return line.replace("@", f"@{WORD_JOINER}").replace("](", f"]{WORD_JOINER}(")
