"""The pieces of a maintainer's settings that may turn up in a log. Needs no database."""

import re
from collections.abc import Iterable, Iterator, Mapping

from workers.variables import REFERENCE

SHORTEST_VALUE = 8  # hiding the "1" of DEBUG=1 would ruin a log and protect nothing
BUILD_COMMAND, SANDBOX = "BUILD_COMMAND", "SANDBOX"

UNKNOWN = "\0"  # stands for what only the runner can expand
BETWEEN_STEPS = re.compile(r"[\n;|&]+")
ARGUMENT = re.compile(r"""(?:=|(?i:token|password|secret|key|bearer) +)["']?([^\s"'$;|&]+)""")
RANDOM = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{12}")
WORD = re.compile(r"""[^\s"'=;|&()<>]+""")

Named = tuple[str, str]  # a name, and the text that it stands for


def of_variables(variables: Mapping[str, str]) -> Iterator[Named]:
    """Each as it was written, and each stretch of it that reaches a program whatever the runner's own variables."""
    expanded: dict[str, str] = {}
    for name, value in variables.items():
        expanded[name] = REFERENCE.sub(lambda m: "$" if m[0] == "$$" else expanded.get(m[1] or m[2], UNKNOWN), value)
        yield from _long(name, [value, *expanded[name].split(UNKNOWN)])


def of_shell_line(name: str, line: str) -> Iterator[Named]:
    """The whole, each step, and the arguments that may be keys. Its other words may well be the names of tests."""
    steps = [step for step in map(str.strip, BETWEEN_STEPS.split(line)) if " " in step]
    keys = [word for word in WORD.findall(line) if RANDOM.search(word)]
    return _long(name, [line.strip(), *steps, *ARGUMENT.findall(line), *keys])


def words_of(name: str, line: str) -> Iterator[Named]:
    return _long(name, WORD.findall(line))


def unless_public(values: Iterable[Named], names: Iterable[str]) -> list[Named]:
    """Hiding a value that is also a project's name would only give it away."""
    public = " ".join(names)
    return [(name, value) for name, value in values if value not in public]


def _long(name: str, texts: Iterable[str]) -> Iterator[Named]:
    return ((name, text) for text in dict.fromkeys(texts) if len(text) >= SHORTEST_VALUE)
