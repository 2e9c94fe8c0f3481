"""A script or a command as a person reads it before it may run: every character, and all that its header asks for."""

import codecs
import io
import re
import tokenize
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from django.utils.html import escape
from django.utils.safestring import SafeString
from packaging.requirements import Requirement

from tracker.base.text import count, fold, is_invisible, visible
from tracker.issues.reproducers import NewReproducer
from tracker.models import Blob, Reproducer
from tracker.security.redaction import Redactor
from workers.protocol import ReproducerKind
from workers.shared.imports import packages_imported, unknown_imports
from workers.shared.scripts import BLOCK, Header, HeaderError, read_header

MOST_NUMBERED_LINES = 5000  # the rest are shown too, but an element for each would stall the browser
LONG_LINE = 400
UNUSUAL = re.compile(r"[^\t\n -~]")
PYTHON_LINE = re.compile(r"[^\r\n]*[\r\n]|[^\r\n]+")  # a lone carriage return ends a line, and so a comment
SHELL_LINE = re.compile(r"[^\n]*\n|[^\n]+")
MOST_ATTACHED_CODE = 2**20  # bytes, for one script
SOURCE_SUFFIXES = (".py", ".sh")
OPAQUE_SUFFIXES = (".pyc", ".pyd", ".so", ".dll", ".dylib", ".whl", ".pkl", ".pickle", ".joblib", ".pt", ".pth")
SLOW_ENCODINGS = ("idna", "punycode")  # whose time grows with the square of the length


class File(NamedTuple):
    path: str
    size: int | None
    attachment: int | None  # once it is stored
    listing: "Listing | None"  # of one that the script could import


@dataclass
class Listing:
    lines: list[str]
    is_script: bool
    cautions: list[str] = field(default_factory=list)  # what a quick reader could miss
    header_lines: int = 0  # at the top, which the facts above the code repeat
    packages: list[str] = field(default_factory=list)
    imported_packages: list[str] = field(default_factory=list)  # which a release installs if there is no header
    header: Header | None = None
    files: list[File] = field(default_factory=list)
    adjustments: list[str] = field(default_factory=list)
    unknown_imports: list[str] = field(default_factory=list)

    @property
    def length(self) -> int:
        return sum(map(len, self.lines)) + sum(file.listing.length for file in self.files if file.listing)

    def html(self) -> SafeString:
        numbered, rest = self.lines[:MOST_NUMBERED_LINES], self.lines[MOST_NUMBERED_LINES:]
        starts = ['<span class="muted">'] * self.header_lines + ["<span>"] * len(numbered)
        spans = [f"{start}{_marked(line)}</span>" for start, line in zip(starts, numbered, strict=False)]
        spans += [f'<span class="rest">{_marked("".join(rest))}</span>'] if rest else []
        return SafeString("".join(spans))


def listing_of(reproducer: Reproducer | None, reader: Redactor) -> Listing | None:
    """None for a model, and for a reader who may not see code."""
    if reproducer is None or reproducer.kind == ReproducerKind.ONNX or not reader.sees_logs:
        return None
    content, is_script = reproducer.blob.read(), reproducer.kind == ReproducerKind.SCRIPT
    listing = _read(content, is_script, reader)
    if is_script:
        _add_header(listing, content, reader)
        files = reproducer.attachments.all() if listing.header and listing.header.files else []
        for each in files:
            _add_file(listing, each.path, each.size, each.pk, partial(_stored, each.blob_id), reader)
    return listing


def listing_of_new(new: NewReproducer | None, reader: Redactor) -> Listing | None:
    """Of a reproducer that is not stored yet."""
    if new is None or new.kind == ReproducerKind.ONNX:
        return None
    if new.kind == ReproducerKind.COMMAND:
        return _read(new.content, False, reader)
    listing = _read(new.content, True, reader)
    _add_header(listing, new.content, reader)
    for path, digest in listing.header.files.items() if listing.header else ():
        size = len(new.files[digest]) if digest in new.files else None
        _add_file(listing, path, size, None, partial(new.files.__getitem__, digest), reader)
    return listing


def _stored(digest: str) -> bytes:
    return Blob.objects.get(pk=digest).read()


def _read(content: bytes, is_script: bool, reader: Redactor) -> Listing:
    plain = content.decode("utf-8-sig" if is_script else "utf-8", errors="replace")
    source, encoding = _as_python_reads(content) if is_script else (plain, "")
    masked = reader.text(source)
    shown = masked.replace("\r\n", "\n") if is_script else masked
    listing = Listing((PYTHON_LINE if is_script else SHELL_LINE).findall(shown), is_script)
    if source != plain:
        listing.cautions.append(f"It declares the encoding {encoding}, and is shown as Python decodes it.")
    elif encoding in SLOW_ENCODINGS:
        listing.cautions.append(f"It declares the encoding {encoding}, so Python may read other code than is shown.")
    if masked != source and reader.is_maintainer:
        listing.cautions.append("This holds the value of a secret, shown here by its name. It runs with the value.")
    if where := _lines_that(_hides_something, listing.lines):
        listing.cautions.append(f"There are invisible characters on {where}. Each is shown by its code point.")
    if where := _lines_that(lambda line: len(line) > LONG_LINE, listing.lines):
        listing.cautions.append(f"The code is very wide on {where}. It wraps, so read it to its end.")
    return listing


def _as_python_reads(content: bytes) -> tuple[str, str]:
    """With its encoding. Under `# coding: utf-7`, what looks like the rest of a comment can be a line of code."""
    try:
        first_lines = io.BytesIO(content.replace(b"\r\n", b"\n").replace(b"\r", b"\n"))
        encoding = codecs.lookup(tokenize.detect_encoding(lambda: _ascii(first_lines.readline()))[0]).name
        if not encoding.startswith("utf-8") and encoding not in SLOW_ENCODINGS:
            return content.decode(encoding), encoding
    except (SyntaxError, LookupError, ValueError):  # Python will refuse it too
        encoding = ""
    return content.decode("utf-8-sig", errors="replace"), encoding


def _ascii(line: bytes) -> bytes:
    """`tokenize` gives up on a first line that is not UTF-8, where the compiler goes on."""
    return line.decode("ascii", errors="replace").encode()


def _add_header(listing: Listing, content: bytes, reader: Redactor) -> None:
    source = content.decode("utf-8-sig", errors="replace")
    try:
        header = listing.header = read_header(source)
    except HeaderError as error:
        listing.cautions.append(f"{visible(reader.text(str(error)))} It cannot run until that is put right.")
        return
    listing.unknown_imports = [visible(reader.text(name)) for name in _unprovided(source, header or Header())]
    if header is None or (block := BLOCK.search(source)) is None:
        listing.imported_packages = packages_imported(source)
        return
    if block.start():
        line = len(PYTHON_LINE.findall(source[: block.start()].replace("\r\n", "\n"))) + 1
        listing.cautions.append(f"Its header is not at the top, but on line {line:,}. It counts all the same.")
    elif all(line.startswith("#") for line in listing.lines[: block[0].count("\n")]):
        listing.header_lines = block[0].count("\n")
    listing.packages = [visible(reader.text(each)) for each in header.packages]
    listing.adjustments = [visible(reader.text(each)) for each in header.adjustments]


def _unprovided(source: str, header: Header) -> list[str]:
    provided = {fold(Requirement(each).name).replace("-", "_") for each in header.packages}
    provided |= {fold(re.split(r"[/.]", path)[0]) for path in header.files}
    return [name for name in unknown_imports(source) if fold(name) not in provided]


def _add_file(
    listing: Listing, path: str, size: int | None, attachment: int | None, read: Callable[[], bytes], reader: Redactor
) -> None:
    name, code = visible(reader.text(path)), None
    room = MOST_ATTACHED_CODE - sum(file.size or 0 for file in listing.files if file.listing)
    if path.lower().endswith(SOURCE_SUFFIXES) and size is not None and size <= room:
        code = _read(read(), path.lower().endswith(".py"), reader)
    elif path.lower().endswith(SOURCE_SUFFIXES + OPAQUE_SUFFIXES):
        listing.cautions.append(f"The file {name} can hold code, which is not shown here.")
    listing.files.append(File(name, size, attachment, code))


def _hides_something(line: str) -> bool:
    return any(map(is_invisible, UNUSUAL.findall(line)))


def _lines_that(holds: Callable[[str], bool], lines: list[str]) -> str:
    numbers = [number for number, line in enumerate(lines, 1) if holds(line)]
    if len(numbers) > 5:
        return f"line {numbers[0]:,} and {count(len(numbers) - 1, 'other')}"
    return f"line{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}" if numbers else ""


def _marked(text: str) -> str:
    def mark(found: re.Match[str]) -> str:
        if not is_invisible(found[0]):
            return found[0]
        return f"<mark>{escape(visible(found[0]))}</mark>" + "\n" * (found[0] == "\r")

    return UNUSUAL.sub(mark, escape(text))
