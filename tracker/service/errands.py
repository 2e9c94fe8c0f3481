"""Seeing a sweep or a trial to its end, with or without a server running beside. No case's job is taken meanwhile."""

from collections.abc import Callable, Sequence

from tracker.github.duties import visiting
from tracker.models import Job, Project, Sweep, Trial
from tracker.policy.terms import Purpose
from tracker.service.verifying import work_off
from tracker.sweeps.running import advance
from tracker.trials.results import finish_trials, jobs_of


def run_sweeps(project: Project, asked: Sequence[Sweep], on_step: Callable[[], None]) -> list[Sweep]:
    sweeps = Sweep.objects.filter(pk__in=[sweep.pk for sweep in asked])
    advance(sweeps)
    if (jobs := Job.objects.filter(errand__swept__sweep__in=sweeps)).exists():
        work_off(project, jobs, Purpose.ERRAND, on_step)
    advance(sweeps)
    return list(sweeps.select_related("revision", "environment").order_by("environment"))


def run_trial(trial: Trial, on_step: Callable[[], None]) -> None:
    project = trial.issue.project
    work_off(project, jobs_of(trial), Purpose.ERRAND, on_step)
    finish_trials(project)
    trial.refresh_from_db()
    if trial.pull_number:
        with visiting(project) as github:
            github.send()
