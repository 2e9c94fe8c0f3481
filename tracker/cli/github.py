"""Seeing and driving what goes to and from GitHub."""

from typing import TYPE_CHECKING, Annotated

import typer

from tracker.cli.console import AsJson, ProjectName, open_project, print_json, say
from tracker.errors import UserError
from tracker.text import count

if TYPE_CHECKING:
    from tracker.models import Outgoing

app = typer.Typer()
github_app = typer.Typer(help="Sync with GitHub, and see what is sent there.")
app.add_typer(github_app, name="github")


@github_app.command()
def sync(
    project_name: ProjectName,
    retry: Annotated[bool, typer.Option("--retry", help="Try again the messages that GitHub refused.")] = False,
) -> None:
    """Read the linked and the labelled issues in full, and send what is due. Runs no case."""
    project = open_project(project_name)
    from tracker.github import auth
    from tracker.github.client import Client
    from tracker.github.duties import NO_CREDENTIALS, Visit
    from tracker.github.sending import retry_failed

    if not auth.is_configured():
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
    project = open_project(project_name)
    from tracker.models import Outgoing

    messages = Outgoing.objects.filter(issue__project=project).select_related("issue")
    if as_json:
        print_json({"messages": [_as_json(message) for message in messages]})
        return
    for message in messages:
        say(f"#{message.issue.number}, {message}: {message.get_state_display()}. {message.error}".rstrip())
        for line in message.body.splitlines():
            say(f"    {line}".rstrip())
    if not messages:
        say(f"{project} has no messages. One is made when Allclose closes or reopens a linked issue.")


def _as_json(message: "Outgoing") -> dict[str, object]:
    plain = {name: getattr(message, name) for name in ("action", "state", "body")}
    upstream = f"{message.repository}#{message.number}"
    return {"issue": message.issue.number, "upstream": upstream, **plain, "error": message.error or None}
