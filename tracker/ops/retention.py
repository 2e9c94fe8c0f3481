"""Pruning the bulk of what is old, and the files that nothing uses. No evidence is ever deleted."""

from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

from django.conf import settings
from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from tracker.issues import collecting
from tracker.models import (
    Build,
    CaseStatus,
    Event,
    Experiment,
    InboxTest,
    Outgoing,
    PullRequest,
    Run,
    Upload,
    UploadText,
)
from tracker.models.runs import PRUNABLE
from tracker.ops.moving import move_to_store
from tracker.ops.old_checks import checks_finished_before, delete_checks

SECONDS_BETWEEN_PRUNINGS = 3600.0
BATCH = 1000  # so that no writer waits long


class Pruned(NamedTuple):
    runs: int
    builds: int
    uploads: int
    checks: int  # which go whole


def prune_as_configured() -> None:
    if settings.KEEP_DAYS:
        prune(settings.KEEP_DAYS)
    tidy_store()


def tidy_store(*, dry_run: bool = False) -> list[int]:
    """Gives the sizes of the files that it deleted. Nothing uses them, so no setting keeps them."""
    if dry_run:
        with transaction.atomic():
            collecting.delete_abandoned()
            sizes = list(collecting.unused_files().values_list("size", flat=True))
            transaction.set_rollback(True)
        return sizes
    _delete_stale_uploads()
    move_to_store()
    collecting.delete_abandoned()
    return collecting.collect_files()


def _delete_stale_uploads() -> None:
    """A server that is killed leaves those that it was reading."""
    for path in Path(settings.FILE_UPLOAD_TEMP_DIR).glob("tmp*.upload*"):
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < (timezone.now() - collecting.GRACE).timestamp():
                path.unlink()


def prune(days: int, *, dry_run: bool = False) -> Pruned:
    before = timezone.now() - timedelta(days=days)
    runs = Run.with_reported.filter(PRUNABLE, created_at__lt=before)
    for model, field in ((Event, "run"), (Experiment, "run"), (CaseStatus, "run"), (CaseStatus, "told_run")):
        runs = runs.filter(~Exists(model.objects.filter(**{field: OuterRef("pk")})))
    builds = Build.objects.filter(succeeded=True, finished_at__lt=before).exclude(log="")
    in_inbox = Exists(InboxTest.uploads.through.objects.filter(upload=OuterRef("upload")))
    texts = UploadText.objects.filter(~in_inbox, upload__created_at__lt=before)
    if dry_run:
        return Pruned(runs.count(), builds.count(), texts.count(), checks_finished_before(before).count())
    pruned = Pruned(
        _update(runs, pruned=True, log="", outputs=[], test_diff=""),
        _update(builds, log=""),
        texts.delete()[0],
        delete_checks(before),
    )
    for upload in Upload.objects.exclude(unmerged="").filter(created_at__lt=before):
        upload.delete()  # one at a time, as each may have a result for every case
    told = Outgoing.objects.filter(pull__state=PullRequest.State.CLOSED, created_at__lt=before)
    told.exclude(pull__outgoing__state=Outgoing.State.PENDING).delete()
    return pruned


def _update(records: QuerySet[Any], **values: object) -> int:
    """Each batch is filtered again as it is written, since a close may have cited a run meanwhile."""
    changed = 0
    while batch := list(records.values_list("pk", flat=True)[:BATCH]):
        changed += records.filter(pk__in=batch).update(**values)
    return changed
