"""Giving a reproducer its content and its files, within the transaction that stores it."""

from collections.abc import Iterable, Mapping

from tracker.models import Attachment, Blob, Reproducer
from tracker.models.blobs import LARGEST_IN_DATABASE, put
from tracker.store import Content


def put_large(contents: Iterable[Content]) -> None:
    """The slow part, for before the transaction."""
    for content in contents:
        if content.size > LARGEST_IN_DATABASE:
            put(content)


def keep(content: Content) -> Blob:
    """For a row that this transaction will point at it. From then on it lasts only as long as such rows do."""
    blob = put(content)
    if blob.put_at:
        Blob.objects.filter(pk=blob.pk).update(put_at=None)
    return blob


def attach(reproducer: Reproducer, files: Mapping[str, Content]) -> None:
    """By path. They are taken in order of digest, so that two people who add the same files cannot deadlock."""
    for file in sorted(files.values(), key=lambda file: file.digest):
        keep(file)
    if files and not reproducer.attachments.exists():
        Attachment.objects.bulk_create(
            Attachment(reproducer=reproducer, path=path, blob_id=file.digest, size=file.size)
            for path, file in files.items()
        )
