"""Parts JUnit XML into tags and text as it streams by. It may stand anywhere in a log, and may be cut or broken."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from xml.parsers import expat

from tracker.errors import UserError
from tracker.reports import limits
from tracker.reports.damage import COLOUR, unescaped
from tracker.reports.pages import blocks

# Only where to set the parser going. Once it runs, it alone says what is a tag.
START = re.compile(r"(?=<(?:testsuites?>\s*(?:<|\Z)|(?:testsuites?|testcase|failure|error|skipped)\s+[\w:-]+=[\"']))")
ESCAPED_START = re.compile(r'&lt;testsuites?\s+\w+=|<testsuites? \w+=\\"')
FORBIDDEN = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")  # nose writes them all the same
FAILED_ON = re.compile(r'\Afailed on \w+ with "(.*)"\Z', re.DOTALL)  # how pytest quotes a fixture's error
BROKEN_TAG = re.compile(r"<(failure|error)\s")


class Tag(NamedTuple):
    name: str  # with a slash before it, if it ends an element
    attributes: dict[str, str]


class Document:
    """One root element. It is over at the first thing that is not well-formed, such as text after the root."""

    def __init__(self) -> None:
        self.is_over = False
        self._parts: list[Tag | str] = []
        self._depth = 0
        self._unread, self._unread_at = b"", 0
        self._event_at = -1
        self._parser = expat.ParserCreate("utf-8")
        self._parser.StartElementHandler, self._parser.EndElementHandler = self._enter, self._leave
        self._parser.CharacterDataHandler = self._add

    def feed(self, text: str, is_last: bool = False) -> list[Tag | str]:
        data = FORBIDDEN.sub("", COLOUR.sub("", text)).replace("\xa0", " ").replace("<br>", "\n").encode()
        self._unread += data
        try:
            self._parser.Parse(data, is_last or len(self._unread) > limits.XML_TAG_BYTES)
        except expat.ExpatError:
            self._hand_back_the_rest()
        read = max(self._parser.CurrentByteIndex - self._unread_at, 0)
        self._unread, self._unread_at = self._unread[read:], self._unread_at + read
        parts, self._parts = self._parts, []
        return parts

    def _hand_back_the_rest(self) -> None:
        """As text, from the start of the tag that broke, since its attributes may hold the figures."""
        self.is_over = True
        fault = max(self._parser.ErrorByteIndex - self._unread_at, 0)
        tag = self._unread.find(b"<", max(self._event_at + 1 - self._unread_at, 0), fault)
        rest = self._unread[fault if tag < 0 else tag :].decode(errors="replace")
        if broken := BROKEN_TAG.match(rest):
            self._parts.append(Tag(broken[1], {}))
        self._parts.append(rest)

    def _enter(self, name: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        if self._depth > limits.XML_DEPTH:
            raise UserError(f"The XML is nested more than {limits.XML_DEPTH} deep, which no JUnit report is.")
        self._add(Tag(name, attributes))
        if name in ("failure", "error") and "message" in attributes:
            self._add(FAILED_ON.sub(r"\1", attributes["message"]) + "\n")

    def _leave(self, name: str) -> None:
        self._depth -= 1
        self._add(Tag(f"/{name}", {}))

    def _add(self, part: Tag | str) -> None:
        self._parts.append(part)
        self._event_at = self._parser.CurrentByteIndex


def tags_and_text(pieces: Iterable[str]) -> Iterator[Tag | str]:
    """No DOCTYPE reaches the parser, so no entity is ever expanded."""
    document: Document | None = None
    has_begun = is_escaped = False
    for number, block in enumerate(blocks(pieces)):
        if number == 0 and _declares_entities(block):
            raise UserError("The XML declares entities, which no JUnit report needs; remove its DOCTYPE.")
        if not has_begun and not _may_hold_xml(block):
            yield block
            continue
        is_escaped = is_escaped or (not has_begun and bool(ESCAPED_START.search(block)))
        for part in START.split(unescaped(block) if is_escaped else block):
            if document is None and START.match(part) and (has_begun or part.startswith("<test")):
                document, has_begun = Document(), True
            yield from document.feed(part) if document else [part]
            if document and document.is_over:
                document = None
    if document:
        yield from document.feed("", is_last=True)


def _declares_entities(start: str) -> bool:
    prolog = start.lstrip("\ufeff \t\r\n").partition("<test")[0]
    return prolog.startswith(("<?xml", "<!DOCTYPE", "<!--")) and "<!ENTITY" in prolog


def _may_hold_xml(block: str) -> bool:
    # One character is found many times faster than a word, and most of a log has neither of these.
    return ("<" in block or "&" in block) and ("testsuite" in block or "<testcase" in block)
