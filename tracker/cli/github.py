"""`github`: syncing with GitHub now, and seeing what is sent there."""

from typing import TYPE_CHECKING, Annotated

import typer

from tracker.base.errors import UserError
from tracker.base.text import count
from tracker.cli.console import AsJson, ProjectName, load_project, print_json, say

if TYPE_CHECKING:
    from tracker.models import Outgoing

github_app = typer.Typer(name="github", help="Sync with GitHub, and see what is sent there.")


@github_app.command()
def sync(
    project_name: ProjectName,
    retry: Annotated[bool, typer.Option("--retry", help="Try again the messages that GitHub refused.")] = False,
) -> None:
    """Read the linked and labelled issues and the pull requests, and send what is due. Runs no case."""
    project = load_project(project_name)
    from tracker.integrations.github.client import Client, is_configured
    from tracker.integrations.github.polling import NO_CREDENTIALS, Visit
    from tracker.integrations.github.sending import retry_failed

    if not is_configured():
        raise UserError(NO_CREDENTIALS)
    if retry:
        retry_failed(project)
    with Client() as client:
        visit = Visit(client, project)
        visit.sync(in_full=True)
        visit.send()
    linked = project.issues.exclude(upstream_number=None).count()
    say(visit.trouble() or f"{project} is in step with GitHub: {count(linked, 'linked issue')}, nothing to send.")


@github_app.command()
def outbox(project_name: ProjectName, as_json: AsJson = False) -> None:
    """Show each message for GitHub, word for word, and what became of it."""
    project = load_project(project_name)
    from tracker.models import Outgoing

    messages = Outgoing.objects.of(project).select_related("issue")
    if as_json:
        print_json({"messages": [_as_json(message) for message in messages]})
        return
    for message in messages:
        subject = f"#{message.issue.number}" if message.issue else "Pull request"
        say(f"{subject}, {message}: {message.get_state_display()}. {message.error}".rstrip())
        for line in message.body.splitlines():
            say(f"    {line}".rstrip())
    if not messages:
        causes = "closes or reopens a linked issue, or checks a pull request"
        say(f"{project} has no messages. One is made when Allclose {causes}.")


def _as_json(message: "Outgoing") -> dict[str, object]:
    own = {name: getattr(message, name) for name in ("action", "state", "body")}
    upstream = f"{message.repository}#{message.number}"
    optional = {name: getattr(message, name) or None for name in ("error", "commit", "status", "link")}
    return {"issue": message.issue and message.issue.number, "upstream": upstream, **own, **optional}
