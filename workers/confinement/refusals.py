"""Finds in a failed program's log what confinement denied it, and names the flag that helps."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from workers.confinement import READ, WRITE, Rules, mode_of
from workers.confinement.view import tracker_folders
from workers.variables import trusted_variables

LAST_CHARACTERS, MOST_PATHS = 6000, 20  # what came earlier did not stop it
CANNOT_WRITE = re.compile("Read-only file system|Permission denied|Operation not permitted", re.IGNORECASE)
CANNOT_FIND = re.compile(
    r"No such file|not found|(?:does not|doesn't|non) ?exist|(?:can ?not|can't|could not|\w+ to) (?:open|find)",
    re.IGNORECASE,
)
PATH = re.compile(r"""(?<=['"‘`])/[^'"’`\n]+(?=['"’])|(?<![\w:/.'"])/[^\s'"’:,;()]*[^\s'"’:,;().]""")  # noqa: RUF001
NOT_ON_A_PATH = re.compile(r"([\w.+-]+): (?:(?:command )?not found|cannot open shared object|No such file)")
NO_VARIABLE = re.compile(r"KeyError: '(\w+)'|(\w+): (?:parameter (?:null or )?not set|unbound variable)")
NO_NETWORK = re.compile(
    "Network is unreachable|failure in name resolution|Name or service not known|Could not resolve|Connection refused"
    "|Couldn't connect to server|Failed to establish a new connection",
    re.IGNORECASE,
)
OFFLINE = (
    "Code from a report has no network. A maintainer who trusts it can add it as their own, with `allclose case add`."
)


def explain(log: str, variables: Mapping[str, str], rules: Rules, home: Path | None, offline: bool) -> str:
    for line in reversed(log[-LAST_CHARACTERS:].splitlines()):
        if re.search(r"warn", line, re.IGNORECASE):
            continue
        if offline and NO_NETWORK.search(line):
            return OFFLINE
        if (match := NO_VARIABLE.search(line)) and (name := match[1] or match[2]) in _withheld(variables):
            return f"The runner's {name} is not passed on. Give it to the environment with --set or --secret."
        if (writing := CANNOT_WRITE.search(line)) or CANNOT_FIND.search(line):
            for path in _paths_in(line, variables, home):
                if advice := _advice(path, rules, bool(writing)):
                    return advice
    return ""


def _withheld(variables: Mapping[str, str]) -> set[str]:
    return trusted_variables().keys() - variables.keys() - {"HOME", "TMPDIR"}


def _paths_in(line: str, variables: Mapping[str, str], home: Path | None) -> Iterator[Path]:
    """As they would be without confinement."""
    for path in map(Path, PATH.findall(line)[:MOST_PATHS]):
        if not (home and path.is_relative_to(home)):
            yield path
        elif os.path.exists(at_home := Path.home() / path.relative_to(home)):  # noqa: PTH110
            yield at_home
    for name in NOT_ON_A_PATH.findall(line)[:MOST_PATHS]:
        folders = ":".join(variables.get(each, "") for each in ("PATH", "LD_LIBRARY_PATH")).split(":")
        yield from (Path(each) for each in folders if each.startswith("/") and os.path.exists(f"{each}/{name}"))  # noqa: PTH110


def _advice(path: Path, rules: Rules, writing: bool) -> str:
    exists = os.path.exists(path)  # noqa: PTH110 - which never raises
    place = path if exists else path.parent
    if not os.path.exists(place) or place.is_relative_to("/proc"):  # noqa: PTH110
        return ""
    real = os.path.realpath(place)
    mode = mode_of(real, rules)
    if mode == WRITE or (mode == READ and not (writing and os.access(place, os.W_OK))):
        return ""
    if not exists and not writing and real in ("/", "/tmp"):  # it is missing outside too
        return ""
    if any(Path(real).is_relative_to(folder.resolve()) for folder in tracker_folders()):
        return (
            f"Confinement keeps programs out of Allclose's own folder, which holds {path}." if exists or writing else ""
        )
    flag = f"--allow-path {shlex.quote(str(place))}"
    if mode == READ or not exists:
        return f"Confinement keeps {place} out of reach. To open it, give the environment {flag}."
    return f"Confinement hides {place}. To show it, give the environment {flag}:ro, or without :ro for writing too."
