"""Reading an environment's variables, secrets and paths as people write them."""

import re
from collections.abc import Iterable, Mapping

from tracker.errors import UserError
from tracker.models import Environment
from tracker.text import clean
from workers.masking import SHORTEST_SECRET

VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
ALLOWED_PATH = re.compile(r"(/.*|~|~/.*)")
LONGEST_SECRET = 16_000
# No message here repeats any of a secret: what was taken for its name may be its value.
BAD_SECRET = "Write a secret as KEY=VALUE, or as KEY= to remove it."


def parse_variables(assignments: Iterable[str]) -> dict[str, str]:
    variables = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals or not VARIABLE.fullmatch(name) or clean(value) != value:
            raise UserError(f"{assignment!r} is not of the form KEY=VALUE.")
        variables[name] = value
    return variables


def parse_secrets(assignments: Iterable[str]) -> dict[str, str]:
    parts = [assignment.partition("=") for assignment in assignments]
    if not all(equals for _, equals, _ in parts):
        raise UserError(BAD_SECRET)
    return {name: value for name, _, value in parts}


def change_secrets(environment: Environment, changes: Mapping[str, str]) -> None:
    """One by one, since nobody can read the others back. An empty value removes one."""
    for name, value in changes.items():
        if not VARIABLE.fullmatch(name) or clean(value) != value:
            raise UserError(BAD_SECRET)
        if not value:
            if environment.secrets.pop(name, None) is None:
                raise UserError("A secret's value is empty, and there is none of that name to remove.")
        elif len(" ".join(value.split())) < SHORTEST_SECRET:
            raise UserError(
                f"A secret needs at least {SHORTEST_SECRET} characters, or masking it would ruin logs. "
                "Give a shorter value as a plain variable, with --set."
            )
        elif len(value) > LONGEST_SECRET:
            raise UserError(f"A secret may have at most {LONGEST_SECRET:,} characters.")
        else:
            environment.secrets[name] = value
            environment.variables = {key: each for key, each in environment.variables.items() if key != name}
    if both := sorted(environment.secrets.keys() & environment.variables.keys()):
        raise UserError(f"{both[0]} is a secret. To make it a plain variable, remove it too: --secret {both[0]}=")


def check_paths(paths: Iterable[str]) -> None:
    for path in paths:
        if not ALLOWED_PATH.fullmatch(path.removesuffix(":ro")) or clean(path) != path:
            raise UserError(f"An allowed path starts with / or ~/ and may end in :ro, unlike {path!r}.")
