from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tracker.cli.console import AsJson, ProjectName, actor, open_project, print_json, read_bytes, say
from tracker.errors import UserError
from tracker.text import count

if TYPE_CHECKING:
    from tracker.models import DraftIssue, Sweep
    from tracker.sweeps.exclusions import Finding

app = typer.Typer()
draft_app = typer.Typer(help="Read, accept and dismiss the issues that sweeps have drafted.")
app.add_typer(draft_app, name="draft")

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
    project = open_project(project_name)
    from tracker.actions.projects import find_environment
    from tracker.cli.narration import Narrator
    from tracker.reports import decode
    from tracker.revisions.sync import find_revision, poll
    from tracker.service.errands import run_sweeps
    from tracker.sweeps.exclusions import check_exclusions, read_exclusions
    from tracker.sweeps.running import request_sweeps

    excluded = read_exclusions(decode(read_bytes(exclusions))) if exclusions else []
    environments = [find_environment(project, name) for name in dict.fromkeys(env or [])]
    if not revision:
        poll(project)
    asked = request_sweeps(
        project, actor(), find_revision(project, revision) if revision else None, environments, match
    )
    sweeps = run_sweeps(project, asked, (lambda: None) if as_json else Narrator(project).tell)
    if all(each.outcomes is None for each in sweeps):
        raise UserError(sweeps[0].problem)
    findings = check_exclusions(excluded, [each.outcomes or {} for each in sweeps])
    drafts = list(project.drafts.filter(state="open").order_by("pk"))
    if as_json:
        listed = {"sweeps": list(map(_sweep_as_json, sweeps)), "drafts": list(map(_draft_as_json, drafts))}
        print_json(listed | ({"exclusions": _findings_as_json(findings)} if exclusions else {}))
        return
    for each in sweeps:
        _print_sweep(each)
    _print_drafts(project_name, drafts)
    if exclusions:
        _print_findings(findings)


@draft_app.command("list")
def list_drafts(
    project_name: ProjectName,
    dismissed: Annotated[bool, typer.Option("--dismissed", help="Those instead.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the drafts that wait, with their tests."""
    drafts = open_project(project_name).drafts.filter(state="dismissed" if dismissed else "open").order_by("pk")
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
    project = open_project(project_name)
    from tracker.github.duties import visiting
    from tracker.sweeps import deciding

    for draft in [deciding.find_draft(project, each) for each in ids]:
        issue = deciding.accept(draft, actor(), file_upstream=file)
        if file:
            with visiting(project) as github:
                github.send()
            issue.refresh_from_db()
        say(f"Draft {draft.pk} is {issue}: {issue.title} {issue.upstream_url}".rstrip())
    if file and project.mode == project.Mode.DRY_RUN:
        say(f"Nothing was filed, as {project} is in a dry run. `allclose github outbox {project}` shows what would be.")


@draft_app.command()
def dismiss(project_name: ProjectName, ids: DraftIds, undo: Annotated[bool, typer.Option("--undo")] = False) -> None:
    """Dismiss drafts. Later sweeps leave them dismissed."""
    project = open_project(project_name)
    from tracker.sweeps import deciding

    for draft in [deciding.find_draft(project, each) for each in ids]:
        deciding.dismiss(draft, actor(), not undo)
    say(f"{'Restored' if undo else 'Dismissed'} {count(len(ids), 'draft')}.")


def _print_sweep(sweep: "Sweep") -> None:
    from tracker.sweeps.tally import Tally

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


def _print_findings(findings: list["Finding"]) -> None:
    passing = {test for finding in findings for test in finding.passing}
    removable = sum(finding.removable for finding in findings)
    idle = sum(not (finding.passing or finding.others) for finding in findings)
    say(f"Excluded tests that now pass: {len(passing):,}.")
    say(f"Of {count(len(findings), 'exclusion')}, {removable:,} cover only tests that pass, and {idle:,} none swept.")
    for finding in findings:
        if finding.passing:
            rest = f" (but not {count(len(finding.others), 'other test')} that it covers)" if finding.others else ""
            say(f"    line {finding.exclusion.line}: {', '.join(finding.passing)}{rest}")


def _sweep_as_json(sweep: "Sweep") -> dict[str, Any]:
    from tracker.sweeps.tally import Tally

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


def _findings_as_json(findings: list["Finding"]) -> dict[str, Any]:
    return {
        "now_passing": sorted({test for finding in findings for test in finding.passing}),
        "patterns": [
            {**each.exclusion._asdict(), "passing": each.passing, "others": each.others, "removable": each.removable}
            for each in findings
        ],
    }
