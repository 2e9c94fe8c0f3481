"""Moving large content out of a database that an earlier version filled. Until it has moved, it is read from there."""

import logging
from contextlib import suppress

from django.conf import settings
from django.db import OperationalError, connection
from django.db.models import QuerySet

from tracker.models import Blob, store
from tracker.models.blobs import IS_LARGE, check_is_our_store

log = logging.getLogger(__name__)


def left_in_database() -> QuerySet[Blob]:
    return Blob.objects.filter(IS_LARGE).exclude(content=None)


def move_to_store() -> int:
    """The database gives up each file only once the store has given it back whole, so this may stop at any point."""
    digests = list(left_in_database().values_list("digest", flat=True)) if settings.STORE_IS_KNOWN_TO_LAST else []
    if digests:
        check_is_our_store()
    return sum(map(_move, digests))


def _move(digest: str) -> bool:
    if (blob := left_in_database().filter(pk=digest).first()) is None:  # deleted, or moved by another process
        return False
    try:
        store.save(blob)
    except store.ChangedError:  # it does not fit its digest, which must not hold up the others
        return False
    store.verify(digest, blob.size)
    return bool(Blob.objects.filter(pk=digest).update(content=None))


def move_after_upgrade() -> None:
    try:
        moved = move_to_store()
    except store.StoreError as error:
        log.warning("%s Large files stay in the database until `allclose prune` or the scheduler can move them.", error)
        return
    if moved and connection.vendor == "sqlite" and not connection.in_atomic_block:
        with suppress(OperationalError), connection.cursor() as cursor:  # without it, SQLite reuses the space
            cursor.execute("VACUUM")
