"""Deleting a project or an environment for good, while the scheduler and the runners go on working."""

import shutil
from contextlib import suppress

from django.conf import settings
from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet, Subquery
from filelock import FileLock, Timeout

from tracker.base.errors import UserError
from tracker.base.text import count
from tracker.issues.collecting import BATCH, collect_files, delete_unused
from tracker.issues.editing import log_change
from tracker.issues.listing import views_of
from tracker.jobs.queue import wakeup
from tracker.jobs.revisions import mirror_of
from tracker.models import (
    AdhocRun,
    Attachment,
    Case,
    CaseStatus,
    Environment,
    Experiment,
    InboxTest,
    Issue,
    Job,
    Lease,
    Outgoing,
    Problem,
    Project,
    Run,
    Sweep,
    Token,
    Upload,
)
from tracker.models.signals import environment_deleting
from tracker.models.store import StoreError
from tracker.policy.evidence import SETUP_ERRORS, signatures
from tracker.policy.types import Status
from tracker.review.summaries import store_summary
from tracker.security.masking import remember_environment, remember_project
from workers.protocol import FAILURES

MOST_NUMBERS = 10  # of issues, in one sentence
SECONDS_FOR_A_FETCH = 5


def consequences(record: Project | Environment) -> list[str]:
    """What deleting it would do, in sentences for whoever is to confirm."""
    return _project_consequences(record) if isinstance(record, Project) else _environment_consequences(record)


def delete(record: Project | Environment, typed_name: str, actor: str) -> None:
    if typed_name.strip() != record.name:
        raise UserError(f"Nothing was deleted. To delete {record}, give exactly that name.")
    if isinstance(record, Project):
        _delete_project(record)
    else:
        _delete_environment(record, actor)
    wakeup.set()


def _project_consequences(project: Project) -> list[str]:
    unsent = Outgoing.objects.of(project).filter(state=Outgoing.State.PENDING)
    going = {
        "open issue": project.issues.filter(state=Issue.State.OPEN).count(),
        "closed issue": project.issues.filter(state=Issue.State.CLOSED).count(),
        "case": Case.objects.filter(issue__project=project).count(),
        "revision": project.revisions.count(),
        "environment": project.environments.count(),
        **_work_on(project.environments.all()),
        "draft": project.drafts.count(),
        "unsent message": unsent.count() + project.notices.count(),
        "runner token": Token.objects.filter(project=project).count(),
        "saved view": len(views_of(project)),
    }
    followers = ", ".join(project.followers.order_by("project__name").values_list("project__name", flat=True))
    return [
        _deletes(f"the project {project}", going),
        "Its issues' history, reports and reproducers go with them.",
        "Its repository and its upstream issues are not touched, but links from there to its pages stop working.",
        *([f"The projects that follow it as a runtime lose their results there: {followers}."] if followers else []),
    ]


def _environment_consequences(environment: Environment) -> list[str]:
    _check_not_last(environment)
    going = _work_on(Environment.objects.filter(pk=environment.pk)) | {"saved view": len(views_of(environment))}
    lines = [_deletes(f"the environment {environment} of {environment.project}", going)]
    if held := _numbers(_held_open_by(environment)):
        lines.append(f"Open issues that failed there or must pass there go on hold, so this cannot close them: {held}.")
    if closed := _numbers(_tested_on(environment).filter(state=Issue.State.CLOSED)):
        lines.append(f"Closed issues lose their runs there, even those that prove a fix: {closed}.")
    if chosen := Case.objects.filter(required_environments=environment).count():
        lines.append(f"It is no longer required of {count(chosen, 'case')}.")
    if going["run"] and not environment.retired:
        lines.append("To keep its history, retire it instead.")
    return lines


def _work_on(environments: QuerySet[Environment]) -> dict[str, int]:
    records = {"run": Run.with_reported, "queued job": Job.objects, "upload": Upload.objects, "sweep": Sweep.objects}
    return {noun: stored.filter(environment__in=environments).count() for noun, stored in records.items()}


def _deletes(what: str, going: dict[str, int]) -> str:
    counted = ", ".join(count(number, noun) for noun, number in going.items() if number)
    return f"This deletes {what} for good" + (f", with {counted}." if counted else ".")


def _numbers(issues: QuerySet[Issue]) -> str:
    numbers = [f"#{number}" for number in issues.order_by("number").values_list("number", flat=True)]
    more = len(numbers) - MOST_NUMBERS
    return ", ".join(numbers[:MOST_NUMBERS]) + (f" and {more:,} more" if more > 0 else "")


def _check_not_last(environment: Environment) -> None:
    if not environment.project.environments.exclude(pk=environment.pk).exists():
        raise UserError(f"{environment} is the only environment of {environment.project}. Add another one first.")


def _tested_on(environment: Environment) -> QuerySet[Issue]:
    return Issue.objects.filter(pk__in=Run.with_reported.filter(environment=environment).values("case__issue"))


def _held_open_by(environment: Environment) -> QuerySet[Issue]:
    """The issues that could close once it is gone. Runs are read too, as the newest may not be reviewed yet.

    An error of set-up, which is all that a mistaken environment may give, counts only where it is the bug itself.
    """
    if environment.retired:
        return Issue.objects.none()
    runs = Run.objects.filter(environment=environment, voided=False, outcome__in=FAILURES)
    failures = runs.values_list("case__issue", "outcome", "error_type", "exit_status").distinct()
    failed = {issue for issue, how, error, status in failures if signatures(how, error, None, status) - SETUP_ERRORS}
    failing = CaseStatus.objects.filter(environment=environment, status=Status.FAILING).values("case__issue")
    chosen = Case.objects.filter(required_environments=environment).values("issue")
    may_close = environment.project.issues.filter(state=Issue.State.OPEN, held=False, is_pull_request=False)
    return may_close.filter(Q(pk__in=failed) | Q(pk__in=failing) | Q(pk__in=chosen))


def _delete_project(project: Project) -> None:
    with transaction.atomic():
        current = _lock(project.pk, project.environments.all())
        remember_project(current)
        for environment in current.environments.all():
            remember_environment(environment)
        reproducers = _reproducers_of(current)
        for view in views_of(current):
            view.delete()
        _delete_runs(current.environments.all())
        current.delete()
        delete_unused(reproducers)
        transaction.on_commit(lambda: _delete_files(project))


def _delete_files(project: Project) -> None:
    with suppress(StoreError):  # pruning tries again
        collect_files()
    (settings.HOME / f"poll-{project.pk}.lock").unlink(missing_ok=True)
    mirror = mirror_of(project).path
    if mirror.exists() and not Project.objects.filter(location=project.location).exists():
        # A fetch that hangs holds the lock for up to an hour. The mirror is only a cache, so it may stay.
        with suppress(Timeout), FileLock(mirror.with_suffix(".lock"), timeout=SECONDS_FOR_A_FETCH):
            shutil.rmtree(mirror, ignore_errors=True)


@transaction.atomic
def _delete_environment(environment: Environment, actor: str) -> None:
    only = Environment.objects.filter(pk=environment.pk)
    project = _lock(environment.project_id, only)
    if (current := only.first()) is None:
        raise UserError(f"The environment {environment} has been deleted already.")
    _check_not_last(current)
    remember_environment(current)
    held, tested = set(_held_open_by(current)), set(_tested_on(current))
    for view in views_of(current):
        view.delete()
    environment_deleting.send(Environment, environment=current)
    _keep_failures_seen_elsewhere(current)
    _delete_problems(Problem.Kind.SWEEP, current.sweeps.all())
    _delete_runs(only)
    current.delete()
    project.inbox.filter(tests=None).delete()
    for issue in held | tested:
        text = f"Deleted the environment {environment}" + (", with its runs" if issue in tested else "")
        if issue in held:
            issue.held = True
            issue.save(update_fields=["held"])
            text += ". Put on hold, as nothing can now show that it passes there"
        log_change(issue, actor, text)
        store_summary(issue)


def _lock(project_id: int, environments: QuerySet[Environment]) -> Project:
    """Waits for every upload, claim, result and review under way, and keeps out new ones."""
    project = Project.objects.select_for_update(no_key=True).filter(pk=project_id).first()
    if project is None:
        raise UserError("The project has been deleted already.")
    leases = Lease.objects.filter(environment__in=environments)
    while True:
        with transaction.atomic():
            locked = [lease.pk for lease in leases.select_for_update()]
            list(environments.select_for_update(no_key=True))
            if not leases.exclude(pk__in=locked).exists():
                break
            # One was claimed meanwhile. Let go, since waiting for it could deadlock with its runner's next claim.
            transaction.set_rollback(True)
    project.issues.all().mark_for_review()
    return project


def _delete_problems(kind: str, subjects: QuerySet[Sweep]) -> None:
    Problem.objects.filter(kind=kind, subject__in=[str(pk) for pk in subjects.values_list("pk", flat=True)]).delete()


def _delete_runs(environments: QuerySet[Environment]) -> None:
    """In batches, or Django would hold them all in memory."""
    runs = Run.with_reported.filter(environment__in=environments)
    while batch := list(runs.values_list("pk", flat=True)[: 20 * BATCH]):
        Run.with_reported.filter(pk__in=batch).only("pk").delete()


def _keep_failures_seen_elsewhere(environment: Environment) -> None:
    """A test in the inbox is deleted with its latest upload, so point it at one from another environment."""
    seen_in = InboxTest.uploads.through.objects.filter(inboxtest=OuterRef("pk"))
    elsewhere = seen_in.exclude(upload__environment=environment).order_by("-upload").values("upload")
    InboxTest.objects.filter(Exists(elsewhere), latest__environment=environment).update(latest=Subquery(elsewhere[:1]))


def _reproducers_of(project: Project) -> list[int]:
    files = Attachment.objects.filter(reproducer__cases__issue__project=project)
    used = (
        Case.objects.filter(issue__project=project).values_list("reproducer", "reproducer__completed"),
        Run.with_reported.filter(environment__project=project).values_list("reproducer"),
        AdhocRun.objects.filter(environment__project=project).values_list("reproducer", "reproducer__completed"),
        AdhocRun.objects.filter(case__issue__project=project).values_list("reproducer"),
        Experiment.objects.filter(case__issue__project=project).values_list("minimal"),
        # A reproducer that was replaced before it ever ran still holds its files.
        Attachment.objects.filter(blob__in=files.values("blob")).values_list("reproducer"),
    )
    return list({pk for rows in used for row in rows.order_by().distinct() for pk in row if pk})
