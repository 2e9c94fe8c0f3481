"""Content by its SHA-256. What is small lies in the database, and the rest in the store.

A row comes before its file and goes after it, so the store holds nothing that the database has lost track of.
"""

import io
from typing import IO

from django.db import models
from django.utils import timezone

from tracker import store

# Any script fits, and so do most of ONNX's own tests, which a runner fetches by the hundred in one query.
LARGEST_IN_DATABASE = 2**20


class Blob(models.Model):
    """Apart from what describes it, so that no join drags its content along."""

    digest = models.CharField(max_length=64, primary_key=True)
    size = models.BigIntegerField(default=0)
    content = models.BinaryField(null=True)  # None if it lies in the store
    # Set from when its file is put until a reproducer has it. Meanwhile it is unused, but not to be collected.
    put_at = models.DateTimeField(null=True, blank=True)

    def open(self) -> IO[bytes]:
        return store.stream(self.digest, self.size) if self.content is None else io.BytesIO(self.content)

    def read(self) -> bytes:
        return b"".join(store.chunks(self))


def put(content: bytes | store.Content) -> Blob:
    """Copies a large file unless the store has it, so the first call for one belongs outside any transaction."""
    content = store.InMemory(content) if isinstance(content, bytes) else content
    blob = Blob(digest=content.digest, size=content.size)
    if blob.size <= LARGEST_IN_DATABASE:
        with content.open() as file:
            blob.content = file.read()
        Blob.objects.bulk_create([blob], ignore_conflicts=True)
        return blob
    blob.put_at = timezone.now()
    # This waits for a collector that has the row, so what is found in the store below stays there.
    Blob.objects.bulk_create([blob], update_conflicts=True, unique_fields=["digest"], update_fields=["put_at"])
    if store.size_of(blob.digest) != blob.size:
        store.save(content)
    return blob
