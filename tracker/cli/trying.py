from typing import TYPE_CHECKING, Annotated, Any

import typer

from tracker.cli.console import AsJson, ProjectName, actor, open_project, print_json, say

if TYPE_CHECKING:
    from tracker.models import Run

app = typer.Typer()


@app.command("try")
def try_fix(
    project_name: ProjectName,
    issue: Annotated[int, typer.Option(metavar="N", help="The issue whose cases run.")],
    ref: Annotated[str, typer.Option("--ref", metavar="REF", help="A branch, tag, commit or refs/pull/N/head.")],
    as_json: AsJson = False,
) -> None:
    """Run an issue's cases on an unmerged commit, which this approves, and report before and after."""
    project = open_project(project_name)
    from tracker.actions.issues import find_issue
    from tracker.cli.narration import Narrator
    from tracker.service.errands import run_trial
    from tracker.trials import asking
    from tracker.trials.results import lines_of

    trial = asking.ask_for_ref(find_issue(project, issue), ref, actor())
    asking.approve(trial, trial.revision.name, actor())
    run_trial(trial, (lambda: None) if as_json else Narrator(project).tell)
    lines = lines_of(trial)
    assert trial.base is not None
    if as_json:
        cases = [
            {"name": line.case.name, "environment": line.environment.name, "change": line.change}
            | {"caveat": line.caveat, "before": _as_json(line.before), "after": _as_json(line.after)}
            for line in lines
        ]
        print_json({"ref": trial.ref, "revision": trial.revision.name, "base": trial.base.name, "cases": cases})
        return
    say(f"Tried {trial} against {project.branch} at {trial.base}: {trial.summary}")
    for line in lines:
        say(f"    {line.case} on {line.environment}: {line.change}. {line.caveat}".rstrip(". "))
        for side, run in (("before", line.before), ("after", line.after)):
            say(f"        {side + ':':<7} {run.summary if run else 'not run'}")


def _as_json(run: "Run | None") -> dict[str, Any] | None:
    from tracker.models.run import FIGURES

    return {name: getattr(run, name) for name in ("outcome", "reason", "diagnosis", *FIGURES)} if run else None
