"""Files that configure both the build and the tests. Only some of their parts belong to the tests."""

import re
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

TEST_WORD = re.compile(rb"\S*(?<![a-z])g?test(?:s|ing)?(?![a-z])[^\s)]*", re.IGNORECASE)
CMAKE_RUNS_TESTS = re.compile(rb"\s*(add_test|set_tests_properties|gtest_\w+|enable_testing)\s*\(", re.IGNORECASE)
CMAKE_BUILDS = re.compile(
    rb"\s*(add_executable|add_subdirectory|find_package|target_\w+|\w*add_test\w+)\s*\(\s*([^\s)]*)", re.IGNORECASE
)


class Part(NamedTuple):
    text: bytes
    test: bytes  # what it says of the tests; empty for code


def _section(text: bytes) -> bytes:
    return text.strip() if re.match(rb"\[tool[.:]pytest", text) else b""


def _rule(text: bytes) -> bytes:
    return text.strip() if re.match(rb"[\w-]*(test|check)[\w-]*\s*:(?!=)", text) else b""


def _statement(text: bytes) -> bytes:
    """A test program's other sources and libraries are the code's affair."""
    if CMAKE_RUNS_TESTS.match(text):
        return text.strip()
    builds = CMAKE_BUILDS.match(text)
    return b" ".join([builds[1], *TEST_WORD.findall(text)]) if builds and TEST_WORD.match(builds[2]) else b""


# By name: how a line that starts a part begins, and what a part says of the tests.
FORMATS: dict[str, tuple[bytes, Callable[[bytes], bytes]]] = {
    "pyproject.toml": (rb"\[[\w\[]", _section),
    "setup.cfg": (rb"\[\w", _section),
    "Makefile": (rb"[^\t\n]", _rule),
    "CMakeLists.txt": (rb"[ \t]*(?:\w+[ \t]*\()|#", _statement),
}


def is_shared(path: str) -> bool:
    return path.rpartition("/")[2] in FORMATS and path.count("/") < 2


def parts_of(path: str, content: bytes) -> list[Part]:
    start, about_tests = FORMATS[path.rpartition("/")[2]]
    texts = re.split(rb"(?m)^(?=%s)" % start, content.removesuffix(b"\n") + b"\n")
    return [Part(text, about_tests(text)) for text in texts]


def mix(code: list[Part], tests: list[Part]) -> Iterator[bytes]:
    """The first file, with the second's parts for tests in the places that they have there."""
    ours, theirs = ([part.test or part.text for part in side] for side in (code, tests))
    for change, start, end, other_start, other_end in SequenceMatcher(a=ours, b=theirs).get_opcodes():
        yield from (part.text for part in code[start:end] if change == "equal" or not part.test)
        yield from (part.text for part in tests[other_start:other_end] if change != "equal" and part.test)
