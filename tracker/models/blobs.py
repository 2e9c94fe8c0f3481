"""Content by its SHA-256. What is small lies in the database, and the rest in the store.

A row comes before its file and goes after it, so the store holds nothing that the database has lost track of.
"""

import io
from collections.abc import Iterable
from typing import IO

from django.apps import apps
from django.conf import settings
from django.db import models
from django.db.models.functions import Substr
from django.utils import timezone

from tracker.models import store

# Any script fits, and so do most of ONNX's own tests, which a runner fetches by the hundred in one query.
LARGEST_IN_DATABASE = 2**20
IS_LARGE = models.Q(size__gt=LARGEST_IN_DATABASE)
LONGEST_VALUE = 2**30  # that either database holds
FILES_TO_LOOK_FOR, START_AGAIN = 10, "start-again"


class Blob(models.Model):
    """Apart from what describes it, so that no join drags its content along."""

    digest = models.CharField(max_length=64, primary_key=True)
    size = models.BigIntegerField(default=0)
    content = models.BinaryField(null=True)  # None if it lies in the store
    put_at = models.DateTimeField(null=True, blank=True)  # most lately, since a reproducer may be about to use it

    def open(self) -> IO[bytes]:
        return store.stream(self.digest, self.size) if self.content is None else io.BytesIO(self.content)

    def open_anywhere(self) -> IO[bytes]:
        return store.open_anywhere(self.digest) if self.content is None else io.BytesIO(self.content)

    def read(self) -> bytes:
        return b"".join(store.chunks(self))

    def check_present(self) -> None:
        """Quick, as it reads nothing."""
        if self.content is None:
            store.check_present(self.digest, self.size)

    def piece(self, start: int, length: int) -> Iterable[bytes]:
        """Leaves `content` unread, since an earlier version may have put hundreds of megabytes there."""
        part = Substr("content", min(start, LONGEST_VALUE) + 1, length, output_field=models.BinaryField())
        if (held := Blob.objects.values_list(part, flat=True).get(pk=self.pk)) is not None:
            return [bytes(held)]
        store.check_present(self.digest, self.size)
        return store.piece(self.digest, start, length)


def put(content: bytes | store.Content) -> Blob:
    """Copies a large file unless the store has it, so the first call for one belongs outside any transaction.

    Call it again in the transaction that points a row at the file. No collector can take it until that ends.
    """
    content = store.InMemory(content) if isinstance(content, bytes) else content
    blob = Blob(digest=content.digest, size=content.size)
    if blob.size <= LARGEST_IN_DATABASE:
        with content.open() as file:
            blob.content = file.read()
        if store.InMemory(blob.content).digest != blob.digest:
            raise store.ChangedError
        Blob.objects.bulk_create([blob], ignore_conflicts=True)
        return blob
    blob.put_at = timezone.now()
    # This waits for a collector that has the row, so what is found in the store below stays there.
    Blob.objects.bulk_create([blob], update_conflicts=True, unique_fields=["digest"], update_fields=["put_at"])
    if store.size_of(blob.digest) != blob.size:
        if not Blob.objects.filter(used_by_reproducers(), pk=blob.digest, content=None).exists():  # or this mends it
            check_is_our_store()
        store.save(content)
    return blob


def used_by_reproducers() -> models.Q:
    users = (apps.get_model("tracker", name).objects for name in ("Reproducer", "Attachment"))
    as_content, as_attachment = (models.Exists(each.filter(blob=models.OuterRef("pk"))) for each in users)
    return as_content | as_attachment


def check_is_our_store() -> None:
    """With a wrong setting, or a home of its own, a process would put files where no other finds them."""
    in_use = Blob.objects.filter(used_by_reproducers(), content=None).order_by(models.F("put_at").desc(nulls_last=True))
    digests = list(in_use.values_list("digest", flat=True)[:FILES_TO_LOOK_FOR])
    missing = sum(store.size_of(digest) is None for digest in digests)
    if 2 * missing > len(digests) and not store.has(START_AGAIN):
        raise store.StoreError(
            f"The store at {settings.STORE} lacks most of this database's files. Give ALLCLOSE_STORE the one that the"
            f" server has. If they are lost for good, put a file named {START_AGAIN} in this one."
        )
