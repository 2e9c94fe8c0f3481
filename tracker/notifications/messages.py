"""Making a notice, in the transaction of the close or reopen that it tells of."""

import html

from django.conf import settings

from tracker.masking.known import for_outsiders
from tracker.models import Event, Project
from tracker.text import clean

LONGEST_LINE = 500
WORD_JOINER = "\u2060"


def notify(event: Event) -> Event:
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
