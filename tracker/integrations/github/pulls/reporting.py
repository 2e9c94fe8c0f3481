"""Stores what a pull request is told, in the transaction in which its check or a try moves. It calls no network."""

import hashlib

from django.dispatch import receiver

from tracker.integrations.github.pulls import texts
from tracker.models import Event, Outgoing, PullRequest, Trial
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
            report(checked, is_answer=True)
        else:
            unanswered = trial.issue.events.filter(kind=Event.Kind.TRIED, text__contains=str(trial), outgoing=None)
            event = unanswered.latest("pk")
            enqueue(event, Outgoing.Action.REPLY, trial.pull_repository, trial.pull_number, texts.answer(trial))


def report(pull: PullRequest, *, is_answer: bool = False) -> None:
    """Bring its status and its comment up to date."""
    # Locked and read anew, so that the message which is stored last knows the most.
    pull = PullRequest.objects.select_for_update(no_key=True).get(pk=pull.pk)
    if not pull.is_followed:
        return
    trial, place = pull.trial, {"pull": pull, "repository": pull.repository, "number": pull.number}
    if trial:
        status, words = texts.status(trial)
        of_commit = {"commit": trial.revision.name, "status": status, "link": texts.url_of(trial)}
        supersede(Outgoing(**place, action=Outgoing.Action.STATUS, body=words, **of_commit))
    # Only a new comment notifies anyone, so the first waits until there is something to read or to do.
    is_news = trial and trial.state != "running" and trial.verdict != Trial.Verdict.CANCELLED
    if is_news or is_answer or pull.outgoing.filter(action=Outgoing.Action.REPORT).exists():
        marker = _marker(pull)
        body = f"{texts.comment(pull)}\n\n{marker}"
        supersede(Outgoing(**place, action=Outgoing.Action.REPORT, body=body, marker=marker))


def _marker(pull: PullRequest) -> str:
    """Not random, so that even a database from an older backup finds the comment. Each project has its own."""
    whose = pull.project_id, int(pull.project.created_at.timestamp()), pull.number
    return f"<!-- allclose:{hashlib.sha256(repr(whose).encode()).hexdigest()[:32]} -->"
