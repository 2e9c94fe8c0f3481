"""What both ends of an upload share: reading and packing a log, and its size limits."""

import gzip
import hashlib
import io
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from tempfile import TemporaryFile
from typing import IO, Protocol

from tracker import reports
from tracker.base.errors import UserError
from tracker.reports.limits import MB
from tracker.reports.repair import COLOUR, split_into_blocks
from tracker.reports.unpacking import UnpackedText

SENT_BYTES = 256 * MB  # in one request
KEPT_BYTES = 32 * MB  # of one log, compressed

XML_DECLARATION = re.compile(r"\A\s*<\?xml[^>]{0,200}>")  # it names the encoding
WHITE_SPACE = b" \t\r\n\f\v"


class Readable(Protocol):
    def read(self, size: int = ..., /) -> bytes: ...


@dataclass(frozen=True)
class Log:
    name: str
    report: reports.Report
    digest: str  # the same in any encoding, archive, spacing or colouring
    gzipped: bytes | None  # None if it is too large to keep


def read_log(stream: IO[bytes], name: str) -> Log:
    digest, kept = hashlib.sha256(), io.BytesIO()

    def digesting_and_keeping(packer: gzip.GzipFile) -> Iterator[str]:
        for block in split_into_blocks(UnpackedText(stream)):
            bare = COLOUR.sub("", XML_DECLARATION.sub("", block.replace("\ufeff", "")))
            digest.update(bare.encode().translate(None, WHITE_SPACE))
            if kept.tell() <= KEPT_BYTES:
                packer.write(block.encode())
            yield block

    with naming_the_file(name), gzip_writer(kept) as packer:
        report = reports.read_pieces(digesting_and_keeping(packer))
    return Log(name, report, digest.hexdigest(), kept.getvalue() if kept.tell() <= KEPT_BYTES else None)


def gzip_writer(target: IO[bytes]) -> gzip.GzipFile:
    """The quickest level, which also never packs so tightly that the readers would take the result for a bomb."""
    return gzip.GzipFile("", "wb", compresslevel=1, fileobj=target, mtime=0)


@contextmanager
def seekable(stream: Readable) -> Iterator[IO[bytes]]:
    with TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        copy.seek(0)
        yield copy


@contextmanager
def naming_the_file(name: str) -> Iterator[None]:
    """Say which of several files was refused."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{name}: {error}") from error


def refuse_if_too_large_to_send(size: int) -> None:
    if size > SENT_BYTES:
        raise UserError(f"An upload may have at most {SENT_BYTES // MB} MB as sent; gzip it, or send it in parts.")
