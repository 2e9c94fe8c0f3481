"""Takes secrets out of text, and leaves their variables' names in their place."""

import json
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote

from ahocorasick_rs import AhoCorasick

SHORTEST_SECRET = 6  # a shorter one would be found all over a log's figures
PART = 12
KEYS_OF_A_URL = re.compile(r"(?<=://)[^/\s]+(?=@)|(?<=\?)\S+")  # the rest may well be the name of a model


class Mask:
    def __init__(self, secrets: Iterable[tuple[str, str]], parts: bool = False) -> None:
        """Each secret is a name and a value. `parts` also finds what is left of one that was cut or wrapped."""
        secrets = list(secrets)
        names = {
            form: name
            for name, value in secrets
            if value
            for form in (*_forms(value), *(_parts(value) if parts else ()))
        }
        self._multiline = [value for _, value in secrets if "\n" in value.strip()]
        self._names = list(names.values())
        self._finder = AhoCorasick(list(names)) if names else None

    def __bool__(self) -> bool:
        return self._finder is not None

    def text(self, text: str) -> str:
        if self._finder is None:
            return text
        searchable = text.encode(errors="replace").decode()  # as long as the text, with no lone surrogate
        matches = self._finder.find_matches_as_indexes(searchable, overlapping=True)
        pieces, done = [], 0
        for index, start, end in sorted(matches, key=lambda match: (match[1], -match[2])):
            if start >= done:
                pieces += [text[done:start], f"${self._names[index]}"]
            done = max(done, end)
        return "".join([*pieces, text[done:]])

    def excerpt(self, lines: str) -> str:
        """For whole lines from the middle of a text. A secret of several lines is completed where an edge cuts it."""
        if not lines:
            return ""
        opening = closing = ""
        for value in self._multiline:
            for cut in (found.end() for found in re.finditer(r"\n(?=\s*\S)", value)):
                before, after = value[:cut], value[cut:]
                if after.startswith(lines[: len(after)]):
                    opening = max(opening, before, key=len)
                if before.strip() and (opening + lines).endswith(before):
                    closing = max(closing, f"{after}\n", key=len)
        return self.text(opening + lines + closing)

    def data(self, value: Any) -> Any:
        """All the text in JSON-like data, but for the keys."""
        if self._finder is None:
            return value
        if isinstance(value, dict):
            return {key: self.data(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.data(item) for item in value]
        return self.text(value) if type(value) is str else value


def _parts(value: str) -> Iterator[str]:
    keys = KEYS_OF_A_URL.findall(value) if re.match(r"\w+://", value) else []
    for form in (form for key in keys or [value] if len(key) >= SHORTEST_SECRET for form in _forms(key)):
        yield from (form[start : start + PART] for start in range(max(len(form) - PART, 0) + 1))


def _forms(value: str) -> Iterator[str]:
    """As programs print it: bare, in a string, in a URL, and at any offset in base64."""
    yield from (value, " ".join(value.split()) or value, json.dumps(value)[1:-1], quote(value, safe=""))
    for offset in range(3):
        encoded = b64encode(bytes(offset) + value.encode()).decode()
        form = encoded[(offset * 4 + 2) // 3 : (offset + len(value.encode())) * 4 // 3]
        if len(form) >= SHORTEST_SECRET:
            yield form
