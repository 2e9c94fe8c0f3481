"""`verify`, which runs what is due and decides, and `status`, which shows the outcome."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain
from typing import TYPE_CHECKING, Annotated

import typer

from tracker.base.errors import UserError
from tracker.base.text import count
from tracker.cli.console import AsJson, ProjectName, load_project, print_json, say
from tracker.cli.runtimes import print_runtimes

if TYPE_CHECKING:
    from django.db.models import QuerySet

    from tracker.models import Blocker, Issue, Project, Revision, Run

app = typer.Typer()
status_app = typer.Typer()

DIFF_LINES = 20
BLOCKERS_SHOWN = 8
FOLDED_FROM = 3


@app.command()
def verify(
    project_name: ProjectName,
    revision: Annotated[list[str] | None, typer.Option(metavar="REV", help="Just run once here. Repeatable.")] = None,
    env: Annotated[list[str] | None, typer.Option(metavar="NAME", help="With --revision: only here.")] = None,
    issue: Annotated[list[int] | None, typer.Option(metavar="N", help="With --revision: only its cases.")] = None,
    seed: Annotated[list[int] | None, typer.Option(min=0, max=2**31 - 1, help="With --revision: this seed.")] = None,
    seeds: Annotated[int, typer.Option(min=1, max=1000, help="With --revision: this many random seeds.")] = 1,
    repeats: Annotated[int, typer.Option(min=1, max=1000, help="With --revision: runs for each seed.")] = 1,
    runtimes: Annotated[bool, typer.Option(help="Afterwards, run its model cases on the runtimes it follows.")] = True,
) -> None:
    """Fetch revisions, then run and decide until nothing more is due."""
    sampling = bool(seed) or seeds > 1 or repeats > 1
    if (env or issue or sampling) and not revision:
        raise UserError("--env, --issue, --seed, --seeds and --repeats go with --revision.")
    project = load_project(project_name)
    from tracker.cli.narration import narrating
    from tracker.issues.actions import find_issue
    from tracker.issues.projects import find_environments
    from tracker.jobs.queue import new_seed
    from tracker.jobs.revisions import find_revision
    from tracker.server import foreground

    if not revision:
        try:
            with narrating(project) as tell:
                foreground.verify(project, tell)
        except foreground.Unfinished:
            _print_issues(project)
            raise
        _print_issues(project)
        if runtimes:
            _verify_runtimes(project)
        return
    revisions = list(dict.fromkeys(find_revision(project, name) for name in revision))
    with narrating(project) as tell:
        runs = foreground.verify_revisions(
            project,
            revisions,
            tell,
            environments=find_environments(project, env or []),
            issues=[find_issue(project, number) for number in issue or []],
            seeds=repeats * (seed or [new_seed() for _ in range(seeds)]) if sampling else [None],
        )
    if not runs.exists():
        say("Nothing to run: no case has an approved reproducer and a place to run.")
        return
    for each in revisions:
        there = runs.filter(revision=each)
        _print_outcomes(each, there)
        if seeds > 1 or repeats > 1:
            _print_variation(there)


@status_app.command()
def status(project_name: ProjectName, as_json: AsJson = False) -> None:
    """Show each issue's state, and what keeps it open."""
    project = load_project(project_name)
    from tracker.ops.status import project_status
    from tracker.review.issue import review_due

    review_due(project.issues.all(), schedule=False)
    if as_json:
        print_json(project_status(project))
    else:
        _print_issues(project)
        print_runtimes(project)


def _verify_runtimes(project: "Project") -> None:
    """The project's issues are decided by now, so trouble with another runtime is told and fails nothing."""
    from tracker.cli.narration import narrating
    from tracker.server.foreground import verify_runtime

    for following in project.followings.select_related("project", "runtime"):
        try:
            with narrating(following.runtime) as tell:
                verify_runtime(following, tell)
        except UserError as error:
            say(f"The runtime {following.runtime} was left unfinished. {error}")
    print_runtimes(project)


def _print_issues(project: "Project") -> None:
    from django.conf import settings
    from django.utils.timesince import timesince

    from tracker.cli.build_progress import glimpse
    from tracker.cli.narration import tally_of
    from tracker.jobs import fleet
    from tracker.jobs.building import distinct, under_way
    from tracker.ops.problems import list_problems, waiting_trials
    from tracker.ops.status import issues_to_show

    issues = issues_to_show(project)
    for issue in issues:
        facts = [
            "open" if issue.is_open else f"closed as {issue.get_resolution_display()}",
            issue.broken_text and f"broken by {issue.broken_text}",
            issue.fixed_text and f"fixed by {issue.fixed_text}",
            issue.fixed_in and f"first tagged in {issue.fixed_in}",
        ]
        if issue.is_open and issue.evidence_at:
            facts.append(f"newest evidence {timesince(issue.evidence_at, depth=1)} old")
        say(f"#{issue.number} {issue.title}: {', '.join(filter(None, facts))}")
        if issue.flake_text:
            say(f"    {issue.flake_text}")
        _print_blockers(issue)
        for bisection in issue.bisections.all():
            say(f"    {bisection}")
    for build in distinct(under_way(environment__project=project)):
        for line in glimpse(build):
            say(line)
    if tally := tally_of(project):
        say(f"{tally} `allclose backlog show {project}` lists each group.")
    if settings.REDIS_URL:
        for queue in fleet.queues(project):
            if queue.trouble:
                say(f"The environment {queue.environment} has {count(queue.waiting, 'job')} waiting: {queue.trouble}.")
    for trial in waiting_trials(project):
        what = f"try of {trial} on #{trial.issue.number}" if trial.issue else f"check of {trial}"
        say(f"The {what} waits for a maintainer's approval.")
    for problem in list_problems(project):
        say(str(problem))
        say(f"    {problem.remedy}")
    if not issues:
        say(f"{project} has no issues yet. Add one with `allclose import` or `allclose case add`.")


def _print_blockers(issue: "Issue") -> None:
    groups = _folded(issue.blockers.all())
    for blocker, *alike in groups[:BLOCKERS_SHOWN]:
        say(f"    {blocker}")
        if alike:
            say(f"        The same holds for {count(len(alike), 'more case')}.")
        if blocker.run:
            diff = blocker.run.test_diff.splitlines()
            for line in diff[:DIFF_LINES]:
                say(f"        {line}")
            if len(diff) > DIFF_LINES:
                say(f"        `allclose run show {issue.project} {blocker.run.pk}` has the rest.")
    if left := sum(map(len, groups[BLOCKERS_SHOWN:])):
        say(f"    And {count(left, 'more blocker')}; --json lists them all.")


def _folded(blockers: Iterable["Blocker"]) -> list[list["Blocker"]]:
    """Several that differ only in their case's name make one group. One with a diff to show stands alone."""
    alike = defaultdict(list)
    for each in blockers:
        alike[str(each).removeprefix(f"{each.case} "), each.run_id].append(each)
    parts = ([group] if len(group) >= FOLDED_FROM else [[each] for each in group] for group in alike.values())
    return sorted(chain.from_iterable(parts), key=lambda group: group[0].pk)


def _print_outcomes(revision: "Revision", runs: "QuerySet[Run]") -> None:
    outcomes = Counter(runs.values_list("outcome", flat=True))
    tally = ", ".join(f"{times:,} {outcome}" for outcome, times in outcomes.most_common())
    say(f"{revision}: {count(outcomes.total(), 'run')}: {tally}")
    for outcome in ("error", "inconclusive"):
        if reason := runs.filter(outcome=outcome).values_list("reason", flat=True).first():
            say(f"    {outcome.capitalize()}: {reason}")


def _print_variation(runs: "QuerySet[Run]") -> None:
    from tracker.policy.trend import variation

    results = defaultdict(list)
    columns = ("case", "case__name", "environment__name", "seed", "outcome", "mismatched", "max_abs_diff", "rms_error")
    for case, name, environment, seed, *result in runs.exclude(outcome="inconclusive").values_list(*columns):
        results[case, name, environment].append((seed, repr(result)))  # as text, since NaN is unequal to itself
    for (_, name, environment), sampled in results.items():
        say(f"    {name} on {environment}: {variation(sampled)}")
