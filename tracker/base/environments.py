"""Reads and checks what a person gives for an environment: variables, options, secrets, packages and paths."""

import re
from collections.abc import Iterable

from tracker.base.errors import UserError
from tracker.base.text import clean
from workers.shared.masking import SHORTEST_SECRET
from workers.shared.requirements import MOST_PACKAGES, plain_requirement

VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
OPTION = re.compile(r"[\w.:/-]+")
ALLOWED_PATH = re.compile(r"(/.*|~|~/.*)")
LONGEST_SECRET = 16_000
# No message here repeats any of a secret: what was taken for its name may be its value.
BAD_SECRET = "Write a secret as KEY=VALUE, or as KEY= to remove it."


def parse_variables(assignments: Iterable[str]) -> dict[str, str]:
    return _parse_assignments(assignments, VARIABLE)


def parse_options(assignments: Iterable[str]) -> dict[str, str]:
    return _parse_assignments(assignments, OPTION)


def _parse_assignments(assignments: Iterable[str], key: re.Pattern[str]) -> dict[str, str]:
    values = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals or not key.fullmatch(name) or clean(value) != value:
            raise UserError(f"{assignment!r} is not of the form KEY=VALUE.")
        values[name] = value
    return values


def parse_secrets(assignments: Iterable[str]) -> dict[str, str]:
    parts = [assignment.partition("=") for assignment in assignments]
    if not all(equals for _, equals, _ in parts):
        raise UserError(BAD_SECRET)
    return {name: value for name, _, value in parts}


def check_secret(name: str, value: str) -> None:
    """An empty value passes, since it removes the secret."""
    if not VARIABLE.fullmatch(name) or clean(value) != value:
        raise UserError(BAD_SECRET)
    if value and len(" ".join(value.split())) < SHORTEST_SECRET:
        raise UserError(
            f"A secret needs at least {SHORTEST_SECRET} characters, or masking it would ruin logs. "
            "Give a shorter value as a plain variable, with --set."
        )
    if len(value) > LONGEST_SECRET:
        raise UserError(f"A secret may have at most {LONGEST_SECRET:,} characters.")


def checked_packages(texts: list[str]) -> list[str]:
    if len(texts) > MOST_PACKAGES:
        raise UserError(f"An environment may have at most {MOST_PACKAGES} packages.")
    try:
        return list(dict.fromkeys(str(plain_requirement(text)) for text in texts))
    except ValueError as error:  # it does not repeat the text, which may be a URL with a password
        raise UserError("Name a package of an index, such as scipy or onnx==1.16.1, not a URL or a file.") from error


def check_paths(paths: Iterable[str]) -> None:
    for path in paths:
        if not ALLOWED_PATH.fullmatch(path.removesuffix(":ro")) or clean(path) != path:
            raise UserError(f"An allowed path starts with / or ~/ and may end in :ro, unlike {path!r}.")
