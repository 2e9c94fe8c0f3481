from collections import Counter, defaultdict
from typing import TYPE_CHECKING, Annotated

import typer

from tracker.cli.console import ProjectName, open_project, say
from tracker.cli.status import print_issues
from tracker.errors import UserError
from tracker.text import count

if TYPE_CHECKING:
    from django.db.models import QuerySet

    from tracker.models import Run

app = typer.Typer()


@app.command()
def verify(
    project_name: ProjectName,
    revision: Annotated[list[str] | None, typer.Option(metavar="REV", help="Just run once here. Repeatable.")] = None,
    env: Annotated[list[str] | None, typer.Option(metavar="NAME", help="With --revision: only here.")] = None,
    issue: Annotated[list[int] | None, typer.Option(metavar="N", help="With --revision: only its cases.")] = None,
    seed: Annotated[list[int] | None, typer.Option(min=0, max=2**31 - 1, help="With --revision: this seed.")] = None,
    seeds: Annotated[int, typer.Option(min=1, max=1000, help="With --revision: this many random seeds.")] = 1,
    repeats: Annotated[int, typer.Option(min=1, max=1000, help="With --revision: runs for each seed.")] = 1,
) -> None:
    """Fetch revisions, then run and decide until nothing more is due."""
    sampling = bool(seed) or seeds > 1 or repeats > 1
    if (env or issue or sampling) and not revision:
        raise UserError("--env, --issue, --seed, --seeds and --repeats go with --revision.")
    project = open_project(project_name)
    from tracker.actions.issues import find_issue
    from tracker.actions.projects import find_environment
    from tracker.cli.narration import Narrator
    from tracker.revisions.sync import find_revision
    from tracker.scheduling.queue import new_seed
    from tracker.service import verifying

    narrator = Narrator(project)
    if not revision:
        verifying.verify(project, narrator.tell)
        print_issues(project)
        return
    revisions = list(dict.fromkeys(find_revision(project, name) for name in revision))
    runs = verifying.verify_revisions(
        project,
        revisions,
        narrator.tell,
        environments=[find_environment(project, name) for name in dict.fromkeys(env or [])],
        issues=[find_issue(project, number) for number in issue or []],
        seeds=repeats * (seed or [new_seed() for _ in range(seeds)]) if sampling else [None],
    )
    if not runs.exists():
        say("Nothing to run: no case has an approved reproducer and a place to run.")
        return
    for each in revisions:
        there = runs.filter(revision=each)
        outcomes = Counter(there.values_list("outcome", flat=True))
        tally = ", ".join(f"{times:,} {outcome}" for outcome, times in outcomes.most_common())
        say(f"{each}: {count(outcomes.total(), 'run')}: {tally}")
        if reason := there.filter(outcome="inconclusive").values_list("reason", flat=True).first():
            say(f"    Inconclusive: {reason}")
        if seeds > 1 or repeats > 1:
            _print_variation(there)


def _print_variation(runs: "QuerySet[Run]") -> None:
    from tracker.policy.variation import variation

    results = defaultdict(list)
    columns = ("case", "case__name", "environment__name", "seed", "outcome", "mismatched", "max_abs_diff", "rms_error")
    for case, name, environment, seed, *result in runs.exclude(outcome="inconclusive").values_list(*columns):
        results[case, name, environment].append((seed, repr(result)))  # as text, since NaN is unequal to itself
    for (_, name, environment), sampled in results.items():
        say(f"    {name} on {environment}: {variation(sampled)}")
