"""Handing reproducers and their files out again."""

import io
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from django.http import HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.utils.http import content_disposition_header

from tracker.models import Attachment, Blob, Reproducer, store
from tracker.security.redaction import Redactor
from workers.protocol import ReproducerKind

BINARY = "application/octet-stream"


def masked_content(reproducer: Reproducer, reader: Redactor) -> bytes:
    """A maintainer gets exactly what would run, but for secrets, which read as their names."""
    content = reproducer.blob.read()
    return content if reproducer.kind == ReproducerKind.ONNX else _masked(content, reader)


def download_reproducer(reproducer: Reproducer, name: str, reader: Redactor) -> HttpResponseBase:
    """A model comes as one zip, with its large files in their places."""
    if reproducer.kind != ReproducerKind.ONNX:
        return download(masked_content(reproducer, reader), name)
    files = dict(reproducer.attachments.values_list("path", "blob"))
    if not files:
        return _download_blob(reproducer.blob, name)
    for blob in Blob.objects.filter(pk__in=reproducer.attachments.values("blob"), content=None):
        blob.check_present()
    return _streamed(_whole_case(reproducer.blob.read(), files), name)


def download_attachment(attachment: Attachment, reader: Redactor) -> HttpResponseBase:
    name = reader.text(attachment.path.rpartition("/")[2])
    if reader.hidden and attachment.reproducer.kind != ReproducerKind.ONNX:  # a script's are a report's, so not huge
        return download(_masked(attachment.blob.read(), reader), name)
    return _download_blob(attachment.blob, name)


def download(content: bytes | str, name: str, content_type: str = BINARY) -> HttpResponse:
    return HttpResponse(content, content_type=content_type, headers=_saved_as(name))


def _masked(content: bytes, reader: Redactor) -> bytes:
    return reader.text(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def _download_blob(blob: Blob, name: str) -> HttpResponseBase:
    if blob.content is not None:
        return download(blob.read(), name)
    blob.check_present()
    response = _streamed(store.chunks(blob), name)
    response["Content-Length"] = blob.size
    return response


def _streamed(chunks: Iterable[bytes], name: str) -> StreamingHttpResponse:
    return StreamingHttpResponse(chunks, content_type=BINARY, headers=_saved_as(name))


def _saved_as(name: str) -> dict[str, str]:
    return {"Content-Disposition": content_disposition_header(as_attachment=True, filename=name) or ""}


def _whole_case(bundle: bytes, files: Mapping[str, str]) -> Iterator[bytes]:
    """`files` has their digests by path. Nothing is compressed, as weights hardly shrink."""
    written = _Pipe()
    with zipfile.ZipFile(io.BytesIO(bundle)) as small, zipfile.ZipFile(written, "w") as whole:
        for entry in small.infolist():  # each keeps its date, so that a download is the same every time
            whole.writestr(entry, small.read(entry))
            yield written.take()
        for path, digest in files.items():
            with whole.open(path, "w", force_zip64=True) as member:
                for chunk in store.chunks(Blob.objects.get(pk=digest)):
                    member.write(chunk)
                    yield written.take()
    yield written.take()


class _Pipe(io.RawIOBase):
    """It cannot seek, so zipfile writes each size after its member, and never goes back."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def write(self, piece: Any) -> int:
        self._pieces.append(bytes(piece))
        return len(piece)

    def take(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)
