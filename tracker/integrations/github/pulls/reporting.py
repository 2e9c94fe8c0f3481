"""Stores what a pull request is told, in the transaction in which its check or a try moves. It calls no network."""

import hashlib

from django.dispatch import receiver

from tracker.integrations.github.pulls import texts
from tracker.issues.uploads.unmerged_results import results_uploaded
from tracker.models import Event, Outgoing, Project, PullRequest, Trial
from tracker.models.signals import trial_moved
from tracker.review.outbox import enqueue, supersede


@receiver(trial_moved)
def _trial_moved(trial: Trial, **_: object) -> None:
    if trial.issue is None:
        for pull in trial.pull_requests.all():
            report(pull)
    elif trial.pull_number and trial.finished_at and trial.verdict != Trial.Verdict.CANCELLED:
        pulls = trial.project.pull_requests.filter(repository=trial.pull_repository.lower(), number=trial.pull_number)
        if (checked := pulls.exclude(outgoing=None).first()) and checked.is_followed:
            _comment(_locked(checked), may_be_first=True)
        else:
            unanswered = trial.issue.events.filter(kind=Event.Kind.TRIED, text__contains=str(trial), outgoing=None)
            event = unanswered.latest("pk")
            enqueue(event, Outgoing.Action.REPLY, trial.pull_repository, trial.pull_number, texts.answer(trial))


@receiver(results_uploaded)
def _results_uploaded(project: Project, commit: str, **_: object) -> None:
    for pull in project.pull_requests.filter(head=commit).exclude(trial=None):
        if pull.is_followed:
            _comment(_locked(pull), may_be_first=False)


def report(pull: PullRequest) -> None:
    """Bring the status of its check, and its comment, up to date. After opting out, only a check's end is told."""
    pull = _locked(pull)
    if not ((trial := pull.trial) and (pull.is_followed or trial.finished_at)):
        return
    status, words = texts.status(trial)
    of_commit = {"commit": trial.revision.name, "status": status, "link": texts.url_of(trial)}
    _store(pull, action=Outgoing.Action.STATUS, body=words, **of_commit)
    # Only a new comment notifies anyone, so the first waits until there is something to read or to do.
    _comment(pull, may_be_first=trial.state != "running" and trial.verdict != Trial.Verdict.CANCELLED)


def _comment(pull: PullRequest, *, may_be_first: bool) -> None:
    if may_be_first or pull.outgoing.filter(action=Outgoing.Action.REPORT).exists():
        marker = _marker(pull)
        _store(pull, action=Outgoing.Action.REPORT, body=f"{texts.comment(pull)}\n\n{marker}", marker=marker)


def _store(pull: PullRequest, **fields: str) -> None:
    supersede(Outgoing(pull=pull, repository=pull.repository, number=pull.number, **fields))


def _locked(pull: PullRequest) -> PullRequest:
    """And read anew, so that the message which is stored last knows the most."""
    return PullRequest.objects.select_for_update(no_key=True).get(pk=pull.pk)


def _marker(pull: PullRequest) -> str:
    """Not random, so that even a database from an older backup finds the comment. Each project has its own."""
    whose = pull.project_id, int(pull.project.created_at.timestamp()), pull.number
    return f"<!-- allclose:{hashlib.sha256(repr(whose).encode()).hexdigest()[:32]} -->"
