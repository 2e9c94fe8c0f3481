"""Which test a mention means, and what to call it."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

DOTTED = re.compile(r"([\w/]+)\.(\w+(?:/.*)?)")


class Name(NamedTuple):
    """A test, as far as one mention identifies it. `usual` is what its tool calls it, if that is not `bare`."""

    bare: str
    group: str = ""
    file: str = ""
    usual: str = ""

    @classmethod
    def dotted(cls, text: str) -> "Name":
        """googletest's `Suite.Test`, which ctest, JUnit XML and absl's unittest all repeat in their own ways."""
        parts = DOTTED.fullmatch(text)
        return cls(parts[2], parts[1], usual=text) if parts else cls(text)

    @property
    def without_parameters(self) -> str:
        return self.bare.partition("[")[0]

    def may_be(self, other: "Name") -> bool:
        return self.bare == other.bare and _agree(self.group, other.group) and _agree(self.file, other.file)

    def spellings(self) -> tuple[str, str, str]:
        short = self.usual or self.bare
        grouped = self.usual or "::".join(filter(None, (self.group, self.bare)))
        return short, grouped, "::".join(filter(None, (self.file, grouped)))


def labels(names: Iterable[Name]) -> dict[Name, str]:
    """The shortest spelling of each name that tells it from the others."""
    namesakes: dict[str, set[Name]] = defaultdict(set)
    for name in names:
        namesakes[name.usual or name.bare].add(name)
    found = {}
    for short, alike in namesakes.items():
        if len(alike) == 1:
            found[alike.pop()] = short
        else:
            level = 1 if len({name.spellings()[1] for name in alike}) == len(alike) else 2
            found |= {name: name.spellings()[level] for name in alike}
    return found


def _agree(one: str, other: str) -> bool:
    return not one or not other or one == other
