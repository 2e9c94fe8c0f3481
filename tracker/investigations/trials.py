"""The life of a trial: someone asks for it, a maintainer approves its commit, its cases run, and it gets a verdict.

The manual calls a trial of a whole project a check, and one of an issue a try.
"""

from collections import Counter
from datetime import timedelta
from functools import partial
from typing import NamedTuple

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from tracker.base.errors import UserError
from tracker.base.text import clean
from tracker.investigations import trial_runs
from tracker.issues.editing import log_change
from tracker.jobs.fleet import runners_of
from tracker.jobs.merges import changed_paths, merge_of, unmerged_revision
from tracker.jobs.placement import free_from_lost_runners
from tracker.jobs.problems import Work, without_any_secret
from tracker.jobs.queue import wakeup
from tracker.models import AdhocRun, Event, Issue, Job, Problem, Project, Revision, Trial
from tracker.models.addresses import Address
from tracker.models.signals import trial_moved
from tracker.policy.sides import Side
from tracker.policy.trend import CHANGES
from tracker.review.points import Point
from workers.protocol import Outcome

BY_SETTING = "the project's settings"  # who approves a commit on one of the repository's own branches
WAIT_FOR_A_RUNNER = timedelta(minutes=10)


class Ending(NamedTuple):
    verdict: Trial.Verdict
    summary: str = ""  # in place of the count of each change; anyone may read it
    problem: str = ""


def ask_for_ref(project: Project, ref: str, actor: str, issue: Issue | None = None) -> Trial:
    """Pins the commit that a branch, a tag, a pull request's ref or a commit id stands for now."""
    check_triable(project, issue)
    return ask(project, unmerged_revision(project, ref.strip()), ref.strip(), actor, issue)


@transaction.atomic
def ask(
    project: Project, revision: Revision, ref: str, actor: str, issue: Issue | None = None, pull: Address | None = None
) -> Trial:
    """Asking twice makes one trial. A check of the ref's earlier commit is cancelled, as is a try that still waits."""
    _lock(project)
    check_triable(project, issue)
    unfinished = _locking().filter(project=project, issue=issue, finished_at=None)
    same_ref = Q(ref=ref) | Q(pull_repository=pull.repository, pull_number=pull.number) if pull else Q(ref=ref)
    for earlier in unfinished.filter(same_ref).exclude(revision=revision):
        if issue is None or earlier.base_id is None:
            cancel(earlier, f"A newer commit, {revision}, took its place.")
    # Another pull request with the same commit is told of a trial of its own.
    ours = Q(pull_number=None) | same_ref if pull else Q()
    if trial := unfinished.filter(ours, Q(base=None) | Q(base=project.tip), revision=revision).order_by("pk").first():
        trial.askers += 1
    else:
        trial = Trial(project=project, issue=issue, revision=revision, ref=ref, asked_by=clean(actor, 200))
        if issue:
            log_change(issue, actor, f"Asked to try {trial}")
    if pull:
        trial.pull_repository, trial.pull_number = pull
    trial.save()
    trial_moved.send(Trial, trial=trial)
    return trial


def approve(trial: Trial, commit: str, actor: str) -> None:
    """`commit` is the full id of the commit that the maintainer read."""
    with transaction.atomic():
        _lock(trial.project)
        current = _locking().filter(pk=trial.pk, revision__name=commit).first()
        if current is None:
            raise UserError("That is not the commit to be tried. Read it again before you approve it.")
        if current.verdict == Trial.Verdict.CANCELLED:
            raise UserError("This was cancelled, or a newer commit has taken its place.")
        if current.base_id is None:
            check_triable(current.project, current.issue)
            current.approved_by, current.base = clean(actor, 200), current.project.tip
            current.save()
            if current.issue:
                log_change(current.issue, actor, f"Approved {current} to run")
            trial_moved.send(Trial, trial=current)
    trial.refresh_from_db()
    wakeup.set()


@transaction.atomic
def cancel(trial: Trial, why: str = "") -> None:
    if current := _locking().filter(pk=trial.pk, finished_at=None).first():
        _finish(current, Ending(Trial.Verdict.CANCELLED, "cancelled", why))
    trial.refresh_from_db()


@transaction.atomic
def withdraw(trial: Trial, why: str = "") -> None:
    """One who asked for it no longer waits. It goes on for any other, and for a pull request."""
    if current := _locking().filter(pk=trial.pk, finished_at=None).first():
        current.askers = max(current.askers - 1, 0)
        current.save()
        if not (current.askers or current.pull_number):
            cancel(trial, why)


def check_triable(project: Project, issue: Issue | None = None) -> None:
    if project.kind != Project.Kind.GIT:
        raise UserError(f"The project {project} tracks releases, so it has no unmerged commits to try.")
    if not trial_runs.cases_of(project, issue).exists():
        raise UserError(f"{f'Issue {issue.number}' if issue else project} has no case with an approved reproducer.")
    if not project.environments.filter(retired=False).exists():
        raise UserError(f"Every environment of {project} is retired.")


def jobs_of(trial: Trial) -> QuerySet[Job]:
    return Job.objects.filter(adhoc_run__tried__trial=trial)


def running_trials(project: Project | None = None) -> QuerySet[Trial]:
    return (project.trials if project else Trial.objects).filter(finished_at=None).exclude(base=None)


def advance_trials(project: Project | None = None, patience: timedelta = WAIT_FOR_A_RUNNER) -> list[Trial]:
    """Takes each approved trial as far as its results allow, and gives those that have now finished."""
    running = list(running_trials(project).select_related("project", "revision", "base").order_by("pk"))
    for trial in running:
        Work(Problem.Kind.TRIAL, trial.pk, trial.project_id, trial.issue_id).attempt(partial(_advance, trial, patience))
    return list(Trial.objects.filter(pk__in=[trial.pk for trial in running]).exclude(finished_at=None))


def _advance(trial: Trial, patience: timedelta) -> None:
    if trial.started_at is None:
        _start(trial)
        return
    is_given_up = _has_waited_in_vain(trial, patience)
    if trial_runs.due(trial).exists() or is_given_up or not jobs_of(trial).exists():
        with transaction.atomic():
            if current := _locking().filter(pk=trial.pk, finished_at=None).first():
                if is_given_up:
                    trial_runs.give_up(current)
                trial_runs.judge_due(current)
                if not current.tried.filter(change="").exists():
                    _finish(current, _ending(current))
        wakeup.set()


def _start(trial: Trial) -> None:
    assert trial.base is not None
    merge, paths, problem = None, list[str](), ""
    try:
        merge = merge_of(trial.base, trial.revision)
        paths = changed_paths(trial.base, merge)
    except UserError as error:
        problem = str(error)
    with transaction.atomic():
        if current := _locking().filter(pk=trial.pk, started_at=None, finished_at=None).first():
            current.merge, current.started_at = merge, timezone.now()
            current.save()
            if problem:
                _finish(current, Ending(Trial.Verdict.ERROR, "cannot be merged", problem))
            else:
                trial_runs.queue_first_runs(current, paths)
    wakeup.set()


def _has_waited_in_vain(trial: Trial, patience: timedelta) -> bool:
    """Whether all that is left has long lacked a runner."""
    runners = runners_of(trial.project)
    free_from_lost_runners(jobs_of(trial), runners)
    waiting = set(jobs_of(trial).values_list("environment", flat=True).distinct())
    is_stalled = bool(waiting) and not any(runners[environment] for environment in waiting)
    if is_stalled != bool(trial.stalled_at):
        Trial.objects.filter(pk=trial.pk).update(stalled_at=timezone.now() if is_stalled else None)
    return is_stalled and trial.stalled_at is not None and timezone.now() - trial.stalled_at > patience


def _ending(trial: Trial) -> Ending:
    """Only a positive result counts, so a trial that learned nothing of the merge has not passed."""
    if trial.tried.filter(change="broke").exists():
        return Ending(Trial.Verdict.BROKE)
    if unbuilt := trial_runs.without_a_build(trial).first():
        problem = f"The merge does not build on {unbuilt.environment}. {unbuilt.as_run().reason}"
        return Ending(Trial.Verdict.ERROR, "does not build", problem)
    if unseen := trial_runs.unwatched(trial).first():
        problem = f"The bug of #{unseen.case.issue.number} has shown only where nothing could run. {unseen.caveat}"
        return Ending(Trial.Verdict.ERROR, "an environment has no runner", problem)
    runs = AdhocRun.objects.filter(tried__trial=trial)
    all_pass = set(runs.filter(side=Side.MERGE).values_list("outcome", flat=True).distinct()) == {Outcome.PASS}
    if trial.tried.exclude(change="not compared").exists() or (all_pass and not trial.tried.exclude(caveat="")):
        return Ending(Trial.Verdict.PASSED)  # even if the head does not build, which the merge may mend
    explained = trial.tried.exclude(caveat="").order_by("pk").first()
    run = runs.exclude(outcome__in=Point.EVIDENCE).order_by("-side", "pk").first()
    cause = explained.caveat if explained else run.as_run().summary if run else "None is left."
    return Ending(Trial.Verdict.ERROR, "nothing compared", f"No case could be compared. {cause}")


def _finish(trial: Trial, ending: Ending) -> None:
    trial_runs.drop(trial.tried.filter(change=""))
    changes = Counter(trial.tried.values_list("change", flat=True))
    trial.summary = ending.summary or ", ".join(f"{changes[each]:,} {each}" for each in CHANGES if changes[each])
    trial.verdict, trial.problem, trial.finished_at = ending.verdict, without_any_secret(ending.problem), timezone.now()
    trial.save()
    Work(Problem.Kind.TRIAL, trial.pk).succeeded()
    if trial.issue and trial.verdict != Trial.Verdict.CANCELLED:
        trial.issue.events.create(kind=Event.Kind.TRIED, text=f"Tried {trial}: {trial.summary}")
    trial_moved.send(Trial, trial=trial)


def _lock(project: Project) -> None:
    Project.objects.select_for_update(no_key=True).get(pk=project.pk)


def _locking() -> QuerySet[Trial]:
    return Trial.objects.select_for_update(no_key=True, of=["self"])
