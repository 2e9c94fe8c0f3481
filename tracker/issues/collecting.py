"""Deleting the reproducers and the stored files that nothing uses, while others are being added or backed up."""

from collections.abc import Sequence
from datetime import timedelta

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from tracker.jobs.turns import turn_at
from tracker.models import AdhocRun, Attachment, Blob, Case, Experiment, Reproducer, Run, store
from tracker.models.blobs import IS_LARGE, check_is_our_store, used_by_reproducers

STORE_TURN = "store"  # a backup holds it, so that no file goes which its snapshot names
GRACE = timedelta(days=1)  # for a file that was just put to get its reproducer, and that its case
BATCH = 500


def delete_unused(reproducers: Sequence[int]) -> None:
    """Projects share a reproducer whose content is the same. Large files are left to `collect_files`."""
    for start in range(0, len(reproducers), BATCH):
        going = _unused().filter(pk__in=reproducers[start : start + BATCH])
        digests = {digest for row in going.values_list("blob", "attachments__blob") for digest in row if digest}
        going.delete()
        freed = Blob.objects.filter(~used_by_reproducers(), pk__in=digests)
        freed.filter(IS_LARGE).update(put_at=None)
        freed.exclude(IS_LARGE).only("pk").delete()


@transaction.atomic
def delete_abandoned() -> None:
    """Large reproducers that were replaced before they ran, or whose expected outputs no case came to have."""
    large = Blob.objects.filter(IS_LARGE)
    old = Reproducer.objects.filter(_has_any(large), ~_has_any(large.exclude(_is_old())))
    bare = old.filter(needs_reference=True, cases=None, completed__cases=None)
    AdhocRun.objects.filter(reproducer__in=bare, job=None).delete()
    delete_unused(list(bare.values_list("pk", flat=True)))
    is_awaited = Exists(Reproducer.objects.filter(completed=OuterRef("pk")))
    delete_unused(list(old.filter(~is_awaited, needs_reference=False).values_list("pk", flat=True)))


def unused_files() -> QuerySet[Blob]:
    return Blob.objects.filter(IS_LARGE, _is_old(), ~used_by_reproducers())


def collect_files() -> list[int]:
    """Gives their sizes. During a backup it leaves them for the next time."""
    with turn_at(STORE_TURN) as ours:
        due = dict(unused_files().values_list("digest", "size")) if ours else {}
        if due:
            check_is_our_store()  # or only the rows would go, and the files would stay for ever
        return [size for digest, size in due.items() if _delete_file(digest)]


@transaction.atomic
def _delete_file(digest: str) -> bool:
    """Under the row's lock, which whoever puts the same file must wait for. They then find it gone, and copy it."""
    row = Blob.objects.filter(pk=digest).only("pk")
    if not (row.select_for_update(skip_locked=True) and unused_files().filter(pk=digest).exists()):
        return False
    store.delete(digest)
    row.delete()
    return True


def _unused() -> QuerySet[Reproducer]:
    unused = Reproducer.objects.all()
    users = (Case.objects, Run.with_reported, AdhocRun.objects)
    for records, field in (*((each, "reproducer") for each in users), (Experiment.objects, "minimal")):
        unused = unused.filter(~Exists(records.filter(**{field: OuterRef("pk")})))
    return unused


def _is_old() -> Q:
    return Q(put_at=None) | Q(put_at__lt=timezone.now() - GRACE)


def _has_any(blobs: QuerySet[Blob]) -> Q:
    return Q(blob__in=blobs) | Q(pk__in=Attachment.objects.filter(blob__in=blobs).values("reproducer"))
