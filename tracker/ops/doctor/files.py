"""Checks the store, and the large files in it."""

import secrets
from collections.abc import Iterator
from itertools import accumulate

from django.conf import settings
from django.db.models import Q
from rich.filesize import decimal

from tracker.base.text import count
from tracker.models import Blob, Case, store
from tracker.models.blobs import used_by_reproducers
from tracker.ops.doctor.findings import Finding, Level, quoted
from tracker.ops.moving import left_in_database
from tracker.security.masking import without_secrets

SUBJECT = "store"
BYTES_TO_READ = 5 * 10**9
MOST_NAMED = 20
TO_REACH = "Mend ALLCLOSE_STORE, and for a bucket the other settings of S3. A folder must be this user's to write to."
TO_MEND = (
    "See that ALLCLOSE_STORE is the same for every process. A backup holds the file as store/{name}: copy it back."
    " Or delete what is left of it, and add its case again."
)


def check_store(read_all: bool) -> Iterator[Finding]:
    try:
        _try_writing()
    except store.StoreError as error:
        yield Finding(Level.BROKEN, SUBJECT, quoted(error), TO_REACH)
    try:
        yield from _check_files(read_all)
    except store.StoreError as error:
        yield Finding(Level.BROKEN, SUBJECT, quoted(error), TO_REACH)
    if left := left_in_database().count():
        remedy = "The scheduler moves them within an hour, and `allclose prune --days 36500` at once."
        if not settings.STORE_IS_KNOWN_TO_LAST:
            remedy = f"Set ALLCLOSE_STORE to a lasting place that the server and the scheduler share. {remedy}"
        yield Finding(Level.WARNING, SUBJECT, f"The database still holds {count(left, 'large file')}.", remedy)


def _try_writing() -> None:
    probe = store.InMemory(secrets.token_bytes(16))
    store.save(probe)
    store.delete(probe.digest)


def _check_files(read_all: bool) -> Iterator[Finding]:
    blobs = list(Blob.objects.filter(used_by_reproducers(), content=None).order_by("size", "digest"))
    lost = unread = 0
    for blob, so_far in zip(blobs, accumulate(blob.size for blob in blobs), strict=True):
        try:
            blob.check_present()
            if read_all or so_far <= BYTES_TO_READ:
                store.verify(blob.digest, blob.size)
            else:
                unread += 1
        except store.LostError as error:
            if (lost := lost + 1) <= MOST_NAMED:
                text = f"The file {blob.digest} is {error.how}. {_use_of(blob)}"
                yield Finding(Level.BROKEN, SUBJECT, text, TO_MEND.format(name=store.name_of(blob.digest)))
    if lost > MOST_NAMED:
        yield Finding(Level.BROKEN, SUBJECT, f"Another {count(lost - MOST_NAMED, 'file')}: missing or damaged.")
    if not lost:
        size = decimal(sum(blob.size for blob in blobs))
        yield Finding(Level.OK, SUBJECT, f"{settings.STORE} holds {count(len(blobs), 'large file')} ({size}).")
    if unread:
        text = f"Of {count(unread, 'file')}, only the size was checked."
        yield Finding(Level.UNCHECKED, SUBJECT, text, "`allclose doctor --read-store` reads them all.")


def _use_of(blob: Blob) -> str:
    cases = Case.objects.filter(Q(reproducer__blob=blob) | Q(reproducer__attachments__blob=blob)).distinct()
    if (case := cases.first()) is None:
        return "No case has it now, but an earlier run or an experiment does."
    others = f", and {count(more, 'other case')}" if (more := cases.count() - 1) else ""
    return f"It belongs to {without_secrets(case.name)} of issue {case.issue.number} in {case.issue.project}{others}."
