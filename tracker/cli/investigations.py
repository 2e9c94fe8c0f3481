"""`sweep` and `draft`, which find new bugs with ONNX's conformance suite."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tracker.base.errors import UserError
from tracker.base.text import count
from tracker.cli.console import AsJson, ProjectName, Undo, actor, load_project, print_json, read_bytes, say

if TYPE_CHECKING:
    from tracker.investigations.exclusions import Coverage
    from tracker.models import DraftIssue, Sweep

app = typer.Typer()
draft_app = typer.Typer(name="draft", help="Read, accept and dismiss the issues that sweeps have drafted.")

DraftIds = Annotated[list[int], typer.Argument(metavar="DRAFT...")]


@app.command()
def sweep(
    project_name: ProjectName,
    revision: Annotated[str | None, typer.Option(metavar="REV", help="By default, the newest.")] = None,
    env: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only here. Repeatable.")] = None,
    match: Annotated[str, typer.Option(metavar="REGEX", help="Only the tests whose names hold it.")] = "",
    exclusions: Annotated[Path | None, typer.Option(metavar="FILE", help="Say which of its tests pass.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run ONNX's conformance suite, and draft an issue for each group of failures."""
    project = load_project(project_name)
    from tracker.cli.narration import narrating
    from tracker.investigations.exclusions import check_exclusions, read_exclusions
    from tracker.investigations.sweeps import request_sweeps
    from tracker.issues.projects import find_environments
    from tracker.jobs.revisions import find_revision, poll
    from tracker.reports import decode
    from tracker.server.foreground import run_sweeps

    excluded = read_exclusions(decode(read_bytes(exclusions))) if exclusions else []
    environments = find_environments(project, env or [])
    if not revision:
        poll(project)
    chosen = find_revision(project, revision) if revision else None
    asked = request_sweeps(project, actor(), chosen, environments, match)
    with narrating(project, quiet=as_json) as tell:
        sweeps = run_sweeps(project, asked, tell)
    if all(each.outcomes is None for each in sweeps):
        raise UserError(sweeps[0].problem)
    coverages = check_exclusions(excluded, [each.outcomes or {} for each in sweeps])
    drafts = list(project.drafts.filter(state="open").order_by("pk"))
    if as_json:
        listed = {"sweeps": list(map(_sweep_as_json, sweeps)), "drafts": list(map(_draft_as_json, drafts))}
        print_json(listed | ({"exclusions": _exclusions_as_json(coverages)} if exclusions else {}))
        return
    for each in sweeps:
        _print_sweep(each)
    _print_drafts(project_name, drafts)
    if exclusions:
        _print_exclusions(coverages)


@draft_app.command("list")
def list_drafts(
    project_name: ProjectName,
    dismissed: Annotated[bool, typer.Option("--dismissed", help="Those instead.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the drafts that wait, with their tests."""
    drafts = load_project(project_name).drafts.filter(state="dismissed" if dismissed else "open").order_by("pk")
    if as_json:
        print_json({"drafts": list(map(_draft_as_json, drafts))})
        return
    say(f"{count(len(drafts), 'draft')}.")
    for draft in drafts:
        say(f"{draft.pk:>4}  {draft}")
        for failure in draft.failures:
            say(f"        {failure['test']} on {failure['environment']}: {failure['summary']}")


@draft_app.command()
def accept(
    project_name: ProjectName,
    ids: DraftIds,
    file: Annotated[bool, typer.Option("--file", help="Also file them upstream, unless in a dry run.")] = False,
) -> None:
    """Make issues of drafts, with a case for each test."""
    project = load_project(project_name)
    from tracker.integrations.github.polling import visiting
    from tracker.investigations import drafts

    for draft in [drafts.find_draft(project, each) for each in ids]:
        issue = drafts.accept(draft, actor(), file_upstream=file)
        if file:
            with visiting(project) as github:
                github.send()
            issue.refresh_from_db()
        say(f"Draft {draft.pk} is {issue}: {issue.title} {issue.upstream_url}".rstrip())
    if file and project.mode == project.Mode.DRY_RUN:
        say(f"Nothing was filed, as {project} is in a dry run. `allclose github outbox {project}` shows what would be.")


@draft_app.command()
def dismiss(project_name: ProjectName, ids: DraftIds, undo: Undo = False) -> None:
    """Dismiss drafts. Later sweeps leave them dismissed."""
    project = load_project(project_name)
    from tracker.investigations import drafts

    for draft in [drafts.find_draft(project, each) for each in ids]:
        drafts.dismiss(draft, actor(), not undo)
    say(f"{'Restored' if undo else 'Dismissed'} {count(len(ids), 'draft')}.")


def _print_sweep(sweep: "Sweep") -> None:
    from tracker.investigations.sweeps import Tally

    say(f"{sweep}, onnx {sweep.onnx_version}: {Tally(*sweep.total)}")
    if sweep.problem:
        say(f"    Inconclusive: {sweep.problem}")
    lacking = [(name, Tally(*counts)) for name, counts in sorted(sweep.operators.items()) if Tally(*counts).unsupported]
    if lacking:
        say(f"    Unsupported: {', '.join(f'{name} {each.unsupported}/{each.tests}' for name, each in lacking)}")


def _print_drafts(project_name: str, drafts: list["DraftIssue"]) -> None:
    say(f"{count(len(drafts), 'draft')} to decide on" + (":" if drafts else "."))
    for draft in drafts:
        say(f"{draft.pk:>4}  {draft}")
    if drafts:
        say(f"Read them with `allclose draft list {project_name}`, then `draft accept` or `draft dismiss` them.")


def _print_exclusions(coverages: list["Coverage"]) -> None:
    passing = {test for coverage in coverages for test in coverage.passing}
    removable = sum(coverage.removable for coverage in coverages)
    idle = sum(not (coverage.passing or coverage.others) for coverage in coverages)
    say(f"Excluded tests that now pass: {len(passing):,}.")
    say(
        f"Of {count(len(coverages), 'exclusion')}, {count(removable, 'covers', 'cover')} only tests that pass, "
        f"and {count(idle, 'covers', 'cover')} no test that was swept."
    )
    for coverage in coverages:
        if coverage.passing:
            rest = f" (but not {count(len(coverage.others), 'other test')} that it covers)" if coverage.others else ""
            say(f"    line {coverage.exclusion.line}: {', '.join(coverage.passing)}{rest}")


def _sweep_as_json(sweep: "Sweep") -> dict[str, Any]:
    from tracker.investigations.sweeps import Tally

    return {
        "revision": sweep.revision.name,
        "environment": sweep.environment.name,
        "onnx_version": sweep.onnx_version,
        "problem": sweep.problem,
        **Tally(*sweep.total)._asdict(),
        "operators": {name: Tally(*counts)._asdict() for name, counts in sweep.operators.items()},
        "outcomes": sweep.outcomes,
    }


def _draft_as_json(draft: "DraftIssue") -> dict[str, Any]:
    return {name: getattr(draft, name) for name in ("id", "title", "operator", "diagnosis", "tests", "failures")}


def _exclusions_as_json(coverages: list["Coverage"]) -> dict[str, Any]:
    return {
        "now_passing": sorted({test for coverage in coverages for test in coverage.passing}),
        "patterns": [
            {**each.exclusion._asdict(), "passing": each.passing, "others": each.others, "removable": each.removable}
            for each in coverages
        ],
    }
