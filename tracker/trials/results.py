"""Before and after, and telling of them once a trial has run."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from tracker.github.messages import MOST_ROWS, code, figures_text, quoted
from tracker.github.outbox import enqueue
from tracker.models import Case, Environment, Errand, Event, Job, Outgoing, Project, Run, Standing, Trial
from tracker.policy.trend import CHANGES, change
from tracker.scheduling.glances import glance
from tracker.text import count

FEWER_ASSERTIONS = "It now makes fewer assertions."
FLAKY = "The case is flaky, so one run says little."


class Line(NamedTuple):
    case: Case
    environment: Environment
    before: Run | None  # None until it has run
    after: Run | None
    change: str
    caveat: str


def lines_of(trial: Trial) -> list[Line]:
    """The most telling first."""
    flaky = set(Standing.objects.filter(case__issue=trial.issue_id, flaky=True).values_list("case", "environment"))
    lines = []
    for tried in trial.tried.select_related("case", "before", "after__environment").order_by("pk"):
        before, after = (
            glance(each) if each.outcome or trial.finished_at else None for each in (tried.before, tried.after)
        )
        turn, environment = change(before, after), tried.after.environment
        caveat = FLAKY if (tried.case_id, environment.pk) in flaky else ""
        if turn == "fixed" and _assertions(tried.after) < _assertions(tried.before):
            turn, caveat = "changed", FEWER_ASSERTIONS
        lines.append(Line(tried.case, environment, before, after, turn, caveat))
    return sorted(lines, key=lambda line: CHANGES.index(line.change))


def jobs_of(trial: Trial | OuterRef) -> QuerySet[Job]:
    return Job.objects.filter(Q(errand__tried_before__trial=trial) | Q(errand__tried_after__trial=trial))


def finish_trials(project: Project | None = None) -> list[Trial]:
    """Those that have nothing left to run."""
    trials = Trial.objects.filter(issue__project=project) if project else Trial.objects.all()
    running = trials.filter(finished_at=None).exclude(base=None)
    done = list(running.filter(~Exists(jobs_of(OuterRef("pk")))))
    for trial in done:
        with transaction.atomic():
            if running.filter(pk=trial.pk).update(finished_at=timezone.now()):
                trial.refresh_from_db()
                _tell(trial)
    return done


def _tell(trial: Trial) -> None:
    lines = lines_of(trial)
    turns = Counter(line.change for line in lines)
    trial.summary = ", ".join(f"{number:,} {turn}" for turn, number in turns.items())
    trial.save(update_fields=["summary"])
    event = trial.issue.events.create(kind=Event.Kind.TRIED, text=f"Tried {trial}: {trial.summary}")
    if trial.pull_number:
        enqueue(event, Outgoing.Action.REPLY, trial.pull_repository, trial.pull_number, _reply(trial, lines))


def _reply(trial: Trial, lines: Sequence[Line]) -> str:
    table = ["| Case | Environment | Before | After | Change |", "|---|---|---|---|---|"]
    for line in lines[:MOST_ROWS]:
        sides = figures_text(line.before), figures_text(line.after)
        names = quoted(line.case.name), code(line.environment.name)
        cells = (*names, *sides, f"{line.change}. {line.caveat}".strip(". "))
        table.append(f"| {' | '.join(cells)} |")
    paragraphs = (
        f"**Tried** {trial.revision.name} on the cases of {quoted(trial.issue.title)}: {trial.summary}.",
        "\n".join(table),
        f"And {count(len(lines) - MOST_ROWS, 'more row')}." if len(lines) > MOST_ROWS else "",
        "Each case ran once. The issue closes only on evidence from the branch.",
    )
    return "\n\n".join(filter(None, paragraphs))


def _assertions(errand: Errand) -> int:
    return (errand.result or {}).get("assertions") or 0
