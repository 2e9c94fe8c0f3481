"""Asking for a trial, and approving it. Nothing of a commit runs before that."""

from django.db import transaction
from django.db.models import QuerySet

from tracker.actions.editing import log_change
from tracker.errors import UserError
from tracker.github.addresses import Address
from tracker.models import Case, Errand, Issue, Project, Revision, Trial, TriedCase
from tracker.revisions.sync import mirror_of, poll
from tracker.scheduling.queue import send_errands
from tracker.scheduling.signals import news
from tracker.text import clean

TERMS = ("reproducer", "rtol", "atol", "timeout", "expect")  # what an errand copies from its case


def ask_for_ref(issue: Issue, ref: str, actor: str) -> Trial:
    """Pins the commit that a branch, a tag, a pull request's ref or a commit id stands for now."""
    project, ref = issue.project, ref.strip()
    _check_triable(issue)
    found, source = mirror_of(project).find_unmerged(ref)
    poll(project)
    details = {"ref": source, "subject": clean(found.subject, 255), "dated": found.dated, "position": None}
    revision, _ = project.revisions.get_or_create(name=found.name, defaults=details)
    return ask(issue, revision, ref, actor)


@transaction.atomic
def ask(issue: Issue, revision: Revision, ref: str, actor: str, pull: Address | None = None) -> Trial:
    """Asking twice makes one trial. One that still waits for an earlier commit of the ref is withdrawn."""
    _lock(issue)
    _check_triable(issue)
    issue.trials.filter(ref=ref, base=None).exclude(revision=revision).delete()
    trial, is_new = issue.trials.get_or_create(
        revision=revision, finished_at=None, defaults={"ref": ref, "asked_by": clean(actor, 200)}
    )
    if pull:
        trial.pull_repository, trial.pull_number = pull
        trial.save()
    if is_new:
        log_change(issue, actor, f"Asked to try {trial}")
    return trial


def approve(trial: Trial, commit: str, actor: str) -> None:
    """`commit` is the full id of the commit that the maintainer read."""
    issue = trial.issue
    with transaction.atomic():
        _lock(issue)
        current = issue.trials.filter(pk=trial.pk, revision__name=commit).first()
        if current is None:
            raise UserError("That is not the commit to be tried. Read it again before you approve it.")
        if current.base_id is None:
            _check_triable(issue)
            current.approved_by, current.base = clean(actor, 200), issue.project.head
            current.save()
            _send(current)
            log_change(issue, actor, f"Approved {current} to run")
    trial.refresh_from_db()
    news.set()


def _send(trial: Trial) -> None:
    environments = trial.issue.project.environments.filter(retired=False)
    pairs = [(case, environment) for case in _runnable(trial.issue) for environment in environments]
    before, after = (
        [
            Errand(revision=revision, environment=environment, **{term: getattr(case, term) for term in TERMS})
            for case, environment in pairs
        ]
        for revision in (trial.base, trial.revision)
    )
    send_errands(before + after, awaited=True)
    TriedCase.objects.bulk_create(
        TriedCase(trial=trial, case=case, before=old, after=new)
        for (case, _), old, new in zip(pairs, before, after, strict=True)
    )


def _runnable(issue: Issue) -> QuerySet[Case]:
    return issue.cases.filter(approved=True, reproducer__needs_reference=False).select_related("reproducer")


def _check_triable(issue: Issue) -> None:
    if issue.project.kind != Project.Kind.GIT:
        raise UserError(f"The project {issue.project} tracks releases, so it has no unmerged commits to try.")
    if not _runnable(issue).exists():
        raise UserError(f"Issue {issue.number} has no case with an approved reproducer.")
    if not issue.project.environments.filter(retired=False).exists():
        raise UserError(f"Every environment of {issue.project} is retired.")


def _lock(issue: Issue) -> None:
    Issue.objects.select_for_update(no_key=True).get(pk=issue.pk)
