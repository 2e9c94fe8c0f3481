"""`changes`, which says what differs between two revisions."""

import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated

import typer

from tracker.cli.console import AsJson, ProjectName, load_project, print_json

if TYPE_CHECKING:
    from tracker.investigations.changes.ends import End

app = typer.Typer()


@app.command()
def changes(
    project_name: ProjectName,
    first: Annotated[str, typer.Argument(metavar="FROM", help="A release, tag, branch or commit.")],
    second: Annotated[str, typer.Argument(metavar="TO")],
    run: Annotated[bool, typer.Option(help="Run what is missing. Otherwise say what the history implies.")] = True,
    as_json: AsJson = False,
) -> None:
    """Say what is fixed, broken, better and worse between two revisions, in Markdown for release notes."""
    project = load_project(project_name)
    from tracker.investigations.changes import notes
    from tracker.investigations.changes.answer import Answer
    from tracker.investigations.changes.ends import fetch_end
    from tracker.review.issue import review_due

    before, after = (fetch_end(project, name, any_commit=run) for name in (first, second))
    review_due(project.issues.all(), schedule=False)
    try:
        if run:
            _run(before, after)
    finally:  # what is known is worth having, even if a runner died or the wait was too long
        answer = Answer(before, after)
        if as_json:
            print_json(notes.as_json(answer))
        else:
            print(notes.as_markdown(answer), end="")


def _run(before: "End", after: "End") -> None:
    from tracker.base.text import count
    from tracker.cli.console import say
    from tracker.cli.narration import narrating
    from tracker.investigations.changes import running
    from tracker.policy.types import Purpose
    from tracker.server.foreground import run_until_done

    comparison, project = running.ask(before, after), after.revision.project
    with redirect_stdout(sys.stderr), narrating(project) as tell:

        def on_step() -> None:
            tell()
            running.advance(comparison)

        while running.advance(comparison):
            jobs = running.jobs_of(comparison)
            say(f"Comparing {before} with {after}: {count(jobs.count(), 'run')} to make.")
            run_until_done(project, jobs, Purpose.COMPARE, on_step)
