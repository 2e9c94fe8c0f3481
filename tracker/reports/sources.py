"""Bytes to text, a piece at a time: archives, encodings and the limits on both."""

import codecs
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO, cast
from xml.parsers import expat

from tracker.errors import UserError
from tracker.reports import limits

PIECE_BYTES = 64 * 1024
GZIP, ZIP = b"\x1f\x8b", (b"PK\x03\x04", b"PK\x05\x06")
MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
NOT_TEXT = (b"%PDF-", b"\x89PNG", b"\xff\xd8\xff", b"\x7fELF", b"\x93NUMPY", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh9")
CONTROL_BYTES = bytes([*range(7), *range(14, 27), *range(28, 32)])


class NotTextError(UserError):
    pass


class Source:
    """The text of one file, or of every text file in an archive."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        size = stream.seek(0, io.SEEK_END)
        stream.seek(0)
        refuse_if_too_large(size)
        self._most_unpacked = max(limits.EXPANSION_ALLOWANCE, size * limits.EXPANSION)
        self._unpacked = 0
        self._files = 0

    def __iter__(self) -> Iterator[str]:
        try:
            yield from self._open(self._stream, depth=0)
        except (gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError) as error:
            raise UserError("The archive is damaged; unpack it and give the log itself.") from error

    def _open(self, stream: IO[bytes], depth: int) -> Iterator[str]:
        start = stream.read(4)
        stream.seek(0)
        if not start.startswith((GZIP, *ZIP)):
            yield from _decoded(self._pieces(stream))
        elif depth == limits.ARCHIVE_DEPTH:
            raise UserError(f"The archive is nested more than {limits.ARCHIVE_DEPTH} deep; unpack it first.")
        elif start.startswith(GZIP):
            yield from self._open(cast(IO[bytes], gzip.GzipFile(fileobj=stream, mode="rb")), depth + 1)
        elif depth:
            # Finding a zip's index means unpacking all that holds it, before any limit could apply.
            raise UserError("The archive holds a zip file; unpack it first.")
        else:
            yield from self._members(stream)

    def _members(self, stream: IO[bytes]) -> Iterator[str]:
        try:
            archive = zipfile.ZipFile(stream)
            members = [member for member in archive.infolist() if not member.is_dir()]
            if len(members) > limits.ARCHIVE_FILES:
                raise UserError(f"The archive holds more than {limits.ARCHIVE_FILES:,} files; give the logs alone.")
            self._refuse_if_unpacks_to(sum(member.file_size for member in members))
            for member in members:
                yield from self._member(archive, member)
        except RuntimeError as error:
            raise UserError("The archive is encrypted or packed in an unknown way; unpack it first.") from error
        if not self._files:
            raise UserError("The archive holds no text file.")

    def _member(self, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[str]:
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            # zipfile puts no bound on one read of bzip2 or LZMA data.
            raise NotImplementedError
        with archive.open(member) as stream:
            pieces = self._open(stream, depth=1)
            try:
                first = next(pieces, "")
            except NotTextError:
                return
            yield "\n" + first if self._files else first
            self._files += 1
            yield from pieces

    def _pieces(self, stream: IO[bytes]) -> Iterator[bytes]:
        piece = b""
        try:
            # read1 hands over all that a cut gzip file still holds; read would drop the last of it.
            while more := cast(io.BufferedIOBase, stream).read1(PIECE_BYTES):
                self._unpacked += len(more)
                self._refuse_if_unpacks_to(self._unpacked)
                piece += more
                if len(piece) >= PIECE_BYTES:
                    yield piece
                    piece = b""
        except EOFError:
            pass
        yield piece

    def _refuse_if_unpacks_to(self, size: int) -> None:
        refuse_if_too_large(size)
        if size > self._most_unpacked:
            raise UserError(f"The archive unpacks to over {limits.EXPANSION} times its size; unpack it first.")


def refuse_if_too_large(size: int) -> None:
    if size > limits.TEXT_BYTES:
        raise UserError(f"The report is larger than {limits.TEXT_BYTES // limits.MB:,} MB; give the failing part.")


def _decoded(pieces: Iterator[bytes]) -> Iterator[str]:
    first = next(pieces)
    decoder = codecs.getincrementaldecoder(_encoding(first))(errors="replace")
    texts = chain(map(decoder.decode, chain([first], pieces)), map(decoder.decode, [b""], [True]))
    return within_xml_limits(texts)


def _encoding(start: bytes) -> str:
    for mark, encoding in MARKS:
        if start.startswith(mark):
            return encoding
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 3 and min(even, odd) < len(start) / 50:
        return "utf-16-be" if even > odd else "utf-16-le"
    controls = len(start) - len(start.translate(None, CONTROL_BYTES))
    if start.startswith(NOT_TEXT) or controls > len(start) / 20:
        raise NotTextError("This is not a text file; give a log, a saved page, JUnit XML, or a gzip or zip of them.")
    text = codecs.getincrementaldecoder("utf-8")(errors="replace").decode(start)
    broken = text.count("\ufffd")
    non_ascii = len(text) - len(text.encode("ascii", "ignore"))
    return "cp1252" if broken and broken == non_ascii else "utf-8"


def within_xml_limits(texts: Iterable[str]) -> Iterator[str]:
    """Pass text through, refusing XML that nests too deep or declares entities. Ill-formed XML is just text."""
    texts = iter(texts)
    first = next(texts, "")
    texts = chain([first], texts)
    if not first.lstrip("\ufeff \t\r\n").startswith(("<?xml", "<testsuite", "<!DOCTYPE", "<!--")):
        yield from texts
        return
    parser = _limited_parser()
    for index, text in enumerate(texts):
        try:
            parser.Parse(text if index else text.lstrip("\ufeff \t\r\n"))
        except (expat.ExpatError, UnicodeEncodeError):
            yield text
            break
        yield text
        # The rules read XML as text, so no depth can harm them, and checking it all would halve the speed.
        if index * PIECE_BYTES > limits.XML_CHECKED_CHARS:
            break
    yield from texts


def _limited_parser() -> expat.XMLParserType:
    depth = 0

    def enter(*_: object) -> None:
        nonlocal depth
        depth += 1
        if depth > limits.XML_DEPTH:
            raise UserError(f"The XML is nested more than {limits.XML_DEPTH} deep, which no JUnit report is.")

    def leave(*_: object) -> None:
        nonlocal depth
        depth -= 1

    def refuse_entity(*_: object) -> None:
        raise UserError("The XML declares entities, which no JUnit report needs; remove its DOCTYPE.")

    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler, parser.EntityDeclHandler = enter, leave, refuse_entity
    return parser
