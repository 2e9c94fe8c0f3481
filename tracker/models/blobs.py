"""Content by its SHA-256. What is small lies in the database, and the rest in the store.

A row comes before its file and goes after it, so the store holds nothing that the database has lost track of.
"""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from django.apps import apps
from django.conf import settings
from django.db import models
from django.utils import timezone

from tracker import store

# Any script fits, and so do most of ONNX's own tests, which a runner fetches by the hundred in one query.
LARGEST_IN_DATABASE = 2**20
IS_LARGE = models.Q(size__gt=LARGEST_IN_DATABASE)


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
        if self.content is None and (size := store.size_of(self.digest)) != self.size:
            raise store.LostError(self.digest, "missing" if size is None else "damaged")

    def piece(self, start: int, length: int) -> Iterator[bytes]:
        with store.explained("read"), self.open_anywhere() as file:
            file.seek(start)
            while length and (chunk := file.read(min(length, store.CHUNK_BYTES))):
                length -= len(chunk)
                yield chunk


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
    check_folder()
    blob.put_at = timezone.now()
    # This waits for a collector that has the row, so what is found in the store below stays there.
    Blob.objects.bulk_create([blob], update_conflicts=True, unique_fields=["digest"], update_fields=["put_at"])
    if store.size_of(blob.digest) != blob.size:
        store.save(content)
    return blob


def used_by_reproducers() -> models.Q:
    users = (apps.get_model("tracker", name).objects for name in ("Reproducer", "Attachment"))
    as_content, as_attachment = (models.Exists(each.filter(blob=models.OuterRef("pk"))) for each in users)
    return as_content | as_attachment


def check_folder() -> None:
    """A process with the team's database but a home of its own would put files where no other finds them."""
    if "://" in settings.STORE or Path(settings.STORE).exists():
        return
    if Blob.objects.filter(used_by_reproducers(), content=None).exists():
        raise store.StoreError(
            f"This database has files in a store, but there is none at {settings.STORE}. Give ALLCLOSE_STORE the one"
            " that the server has. If that is lost for good, make this folder."
        )
