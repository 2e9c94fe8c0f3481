"""Trying a fix: running an issue's cases on an unmerged commit and on the head, and comparing the two.

The manual calls this a try. Someone asks for it, and nothing of the commit runs until a maintainer approves it.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from tracker.base.errors import UserError
from tracker.base.text import clean
from tracker.issues.editing import log_change
from tracker.jobs.problems import Work
from tracker.jobs.queue import send_adhoc_runs, wakeup
from tracker.jobs.revisions import mirror_of, poll
from tracker.models import (
    AdhocRun,
    Case,
    CaseStatus,
    Environment,
    Event,
    Issue,
    Job,
    Outgoing,
    Problem,
    Project,
    Revision,
    Run,
    Trial,
    TriedCase,
)
from tracker.models.addresses import Address
from tracker.policy.trend import CHANGES, change
from tracker.review.comments import MOST_ROWS, code, figures_text, quoted, table
from tracker.review.outbox import enqueue

COPIED = ("reproducer", "rtol", "atol", "criteria", "timeout", "expect")  # what an ad hoc run copies from its case
FEWER_ASSERTIONS = "It now makes fewer assertions."
FLAKY = "The case is flaky, so one run says little."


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
            current.approved_by, current.base = clean(actor, 200), issue.project.tip
            current.save()
            _send(current)
            log_change(issue, actor, f"Approved {current} to run")
    trial.refresh_from_db()
    wakeup.set()


def _send(trial: Trial) -> None:
    environments = trial.issue.project.environments.filter(retired=False)
    pairs = [(case, environment) for case in _runnable(trial.issue) for environment in environments]
    before, after = (
        [
            AdhocRun(revision=revision, environment=environment, **{name: getattr(case, name) for name in COPIED})
            for case, environment in pairs
        ]
        for revision in (trial.base, trial.revision)
    )
    send_adhoc_runs(before + after, awaited=True)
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


class Line(NamedTuple):
    case: Case
    environment: Environment
    before: Run | None  # None until it has run
    after: Run | None
    change: str
    caveat: str


def lines_of(trial: Trial) -> list[Line]:
    """One for each case and environment, the most important changes first."""
    flaky = set(CaseStatus.objects.filter(case__issue=trial.issue_id, flaky=True).values_list("case", "environment"))
    lines = []
    for tried in trial.tried.select_related("case", "before", "after__environment").order_by("pk"):
        before, after = (
            each.as_run() if each.outcome or trial.finished_at else None for each in (tried.before, tried.after)
        )
        verdict, environment = change(before, after), tried.after.environment
        caveat = FLAKY if (tried.case_id, environment.pk) in flaky else ""
        if verdict == "fixed" and _assertions(tried.after) < _assertions(tried.before):
            verdict, caveat = "changed", FEWER_ASSERTIONS
        lines.append(Line(tried.case, environment, before, after, verdict, caveat))
    return sorted(lines, key=lambda line: CHANGES.index(line.change))


def jobs_of(trial: Trial | OuterRef) -> QuerySet[Job]:
    return Job.objects.filter(Q(adhoc_run__tried_before__trial=trial) | Q(adhoc_run__tried_after__trial=trial))


def finish_trials(project: Project | None = None) -> list[Trial]:
    """Finish and return those that have nothing left to run."""
    trials = Trial.objects.filter(issue__project=project) if project else Trial.objects.all()
    running = trials.filter(finished_at=None).exclude(base=None)
    done = list(running.filter(~Exists(jobs_of(OuterRef("pk")))).select_related("issue"))
    for trial in done:
        Work(Problem.Kind.TRIAL, trial.pk, trial.issue.project_id, trial.issue_id).attempt(partial(_finish, trial))
    return done


@transaction.atomic
def _finish(trial: Trial) -> None:
    if Trial.objects.filter(pk=trial.pk, finished_at=None).update(finished_at=timezone.now()):
        trial.refresh_from_db()
        _report(trial)


def _report(trial: Trial) -> None:
    lines = lines_of(trial)
    verdicts = Counter(line.change for line in lines)
    trial.summary = ", ".join(f"{number:,} {verdict}" for verdict, number in verdicts.items())
    trial.save(update_fields=["summary"])
    event = trial.issue.events.create(kind=Event.Kind.TRIED, text=f"Tried {trial}: {trial.summary}")
    if trial.pull_number:
        enqueue(event, Outgoing.Action.REPLY, trial.pull_repository, trial.pull_number, _reply(trial, lines))


def _reply(trial: Trial, lines: Sequence[Line]) -> str:
    rows = []
    for line in lines[:MOST_ROWS]:
        sides = figures_text(line.before), figures_text(line.after)
        names = quoted(line.case.name), code(line.environment.name)
        rows.append((*names, *sides, f"{line.change}. {line.caveat}".strip(". ")))
    paragraphs = (
        f"**Tried** {trial.revision.name} on the cases of {quoted(trial.issue.title)}: {trial.summary}.",
        table(["Case", "Environment", "Before", "After", "Change"], rows, total=len(lines)),
        "Each case ran once. The issue closes only on evidence from the branch.",
    )
    return "\n\n".join(paragraphs)


def _assertions(adhoc_run: AdhocRun) -> int:
    result = adhoc_run.result or {}
    return int((result.get("assertions") or 0) + (result.get("comparisons") or 0))
