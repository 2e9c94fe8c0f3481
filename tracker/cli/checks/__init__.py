"""`check`, which says whether merging a ref breaks a case, and `try`, which tests it as the fix of one issue.

`local` and `remote` each carry out an `order`, and give the same data. `progress`, `summary` and `junit` show it.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tracker.base.errors import UserError
from tracker.cli.console import AsJson, ProjectName, load_issue, load_project, print_json

if TYPE_CHECKING:
    from tracker.cli.checks.order import Order, Result

app = typer.Typer()

BROKE = 3
MINUTES_FOR_A_SERVER = 180

Ref = Annotated[str, typer.Option("--ref", metavar="REF", help="A branch, tag, commit, refs/pull/N/head or HEAD.")]


@app.command()
def check(
    project_name: ProjectName,
    ref: Ref,
    as_json: AsJson = False,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write JUnit XML.")] = None,
    server: Annotated[str | None, typer.Option(metavar="URL", help="Run it there, with ALLCLOSE_TOKEN.")] = None,
    approve: Annotated[
        str | None, typer.Option(metavar="COMMIT", help="The full id of the commit that you, a maintainer, have read.")
    ] = None,
    timeout: Annotated[
        float | None,
        typer.Option(metavar="MINUTES", min=0, help=f"Stop waiting then. With --server, {MINUTES_FOR_A_SERVER}."),
    ] = None,
) -> None:
    """Run the project's cases on the result of merging REF. The exit status is 3 if that breaks one."""
    from tracker.cli.checks.junit import JUnitFile
    from tracker.cli.checks.order import Order

    report = JUnitFile(junit, project_name)
    # Whatever ends this process, an earlier job's file must not be left to speak for it.
    report.write_error("The check did not finish.")
    try:
        minutes = MINUTES_FOR_A_SERVER if timeout is None and server is not None else timeout
        result = _run(project_name, Order.of(ref, approve, minutes), server)
    except UserError as error:
        report.write_error(str(error))
        raise
    report.write(result)
    _show(result, as_json)
    if result.check.verdict == "broke":
        raise typer.Exit(BROKE)


@app.command("try")
def try_fix(
    project_name: ProjectName,
    issue: Annotated[int, typer.Option(metavar="N", help="The issue whose cases run.")],
    ref: Ref,
    as_json: AsJson = False,
) -> None:
    """Run one issue's cases on the result of merging REF, and report before and after."""
    found = load_issue(project_name, issue)
    from tracker.cli.checks.local import run_here
    from tracker.cli.checks.order import Order

    result = run_here(found.project, Order.of(ref), found)
    _show(result, as_json, revision=result.check.commit)


def _run(project_name: str, order: "Order", server: str | None) -> "Result":
    # An empty address, as from a variable that CI lacks, must not mean a database on CI's machine.
    if server is not None:
        from tracker.cli.checks.remote import run_there

        return run_there(server, project_name, order)
    project = load_project(project_name)
    from tracker.cli.checks.local import run_here

    return run_here(project, order)


def _show(result: "Result", as_json: bool, **more: Any) -> None:
    from tracker.cli.checks.summary import failure_of, print_summary

    if as_json:
        facts = result.check.model_dump(mode="json", exclude={"broken", "waits_for"})
        print_json(facts | more | {"cases": [case.model_dump() for case in result.cases]})
    else:
        print_summary(result)
    if failure := failure_of(result.check):
        raise UserError(failure)
