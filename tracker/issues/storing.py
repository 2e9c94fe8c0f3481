"""Giving a reproducer its content and its files."""

from collections.abc import Iterable, Mapping
from typing import IO

from tracker.models import Attachment, Blob, Reproducer
from tracker.models.blobs import LARGEST_IN_DATABASE, put
from tracker.models.store import Content


def put_large(contents: Iterable[Content]) -> None:
    """The slow part, for before the transaction."""
    for content in contents:
        if content.size > LARGEST_IN_DATABASE:
            put(content)


def attach(reproducer: Reproducer, files: Mapping[str, Content]) -> None:
    """By path. They are taken in order of digest, so that two people who add the same files cannot deadlock."""
    for file in sorted(files.values(), key=lambda file: file.digest):
        put(file)
    if files and not reproducer.attachments.exists():
        Attachment.objects.bulk_create(
            Attachment(reproducer=reproducer, path=path, blob_id=file.digest, size=file.size)
            for path, file in files.items()
        )


def open_file(digest: str) -> IO[bytes]:
    return Blob.objects.get(pk=digest).open_anywhere()
