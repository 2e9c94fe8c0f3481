"""Seeing errands to their end, with or without a server running beside. No case's job is taken meanwhile."""

from collections.abc import Callable, Mapping, Sequence

from tracker.actions.reproducers import Draft, no_reference
from tracker.github.duties import visiting
from tracker.models import Job, Project, Sweep, Trial
from tracker.policy.terms import Purpose
from tracker.review.references import order_reference
from tracker.service.verifying import work_off
from tracker.sweeps.running import advance
from tracker.trials.results import finish_trials, jobs_of
from workers.protocol import Outcome


def run_sweeps(project: Project, asked: Sequence[Sweep], on_step: Callable[[], None]) -> list[Sweep]:
    sweeps = Sweep.objects.filter(pk__in=[sweep.pk for sweep in asked])
    advance(sweeps)
    if (jobs := Job.objects.filter(errand__swept__sweep__in=sweeps)).exists():
        work_off(project, jobs, Purpose.ERRAND, on_step)
    advance(sweeps)
    return list(sweeps.select_related("revision", "environment").order_by("environment"))


def make_references(project: Project, drafts: Mapping[str, Draft]) -> None:
    """For those that need one. Raises UserError, with the draft's name, if one cannot be made."""
    bare = {
        name: draft.store(by_maintainer=True) for name, draft in drafts.items() if draft.completed().needs_reference
    }
    errands = {name: errand for name in bare if (errand := order_reference(project, bare[name]))}
    if errands:
        work_off(project, Job.objects.filter(errand__in=errands.values()), Purpose.ERRAND, lambda: None)
    for name, errand in errands.items():
        errand.refresh_from_db()
        if errand.result and errand.outcome != Outcome.PASS:
            raise no_reference(name, errand.result["reason"])


def run_trial(trial: Trial, on_step: Callable[[], None]) -> None:
    project = trial.issue.project
    work_off(project, jobs_of(trial), Purpose.ERRAND, on_step)
    finish_trials(project)
    trial.refresh_from_db()
    if trial.pull_number:
        with visiting(project) as github:
            github.send()
