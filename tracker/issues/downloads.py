"""Handing reproducers and their files out again."""

from django.http import HttpResponse, HttpResponseBase
from django.utils.http import content_disposition_header

from tracker.models import Attachment, Reproducer
from tracker.security.redaction import Redactor
from workers.protocol import ReproducerKind


def masked_content(reproducer: Reproducer, reader: Redactor) -> bytes:
    """A maintainer gets exactly what would run, but for secrets, which read as their names."""
    content = reproducer.blob.read()
    if reproducer.kind == ReproducerKind.ONNX:
        return content
    return reader.text(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def download_reproducer(reproducer: Reproducer, name: str, reader: Redactor) -> HttpResponseBase:
    return download(masked_content(reproducer, reader), name)


def download_attachment(attachment: Attachment, reader: Redactor) -> HttpResponseBase:
    content = attachment.blob.read()
    if reader.hidden:
        content = reader.text(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    return download(content, reader.text(attachment.path.rpartition("/")[2]))


def download(content: bytes | str, name: str, content_type: str = "application/octet-stream") -> HttpResponse:
    disposition = content_disposition_header(as_attachment=True, filename=name) or ""
    return HttpResponse(content, content_type=content_type, headers={"Content-Disposition": disposition})
