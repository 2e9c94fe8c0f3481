"""Finds in a failed program's log what confinement denied it, and names the flag that helps."""
# ruff: noqa: PTH110 - unlike pathlib's, this `exists` never raises

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping
from os.path import exists
from pathlib import Path

from workers.confinement import READ, WRITE, Rules, mode_of
from workers.confinement.view import devices, tracker_folders
from workers.variables import trusted_variables

LAST_CHARACTERS, MOST_PATHS = 6000, 20  # what came earlier did not stop it
DENIED = re.compile("Read-only file system|Permission denied|Operation not permitted", re.IGNORECASE)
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
        if (denied := DENIED.search(line)) or CANNOT_FIND.search(line):
            for path in _paths_in(line, variables, home):
                if advice := _advice(path, rules, bool(denied)):
                    return advice
    return ""


def _withheld(variables: Mapping[str, str]) -> set[str]:
    return trusted_variables().keys() - variables.keys() - {"HOME", "TMPDIR"}


def _paths_in(line: str, variables: Mapping[str, str], home: Path | None) -> Iterator[Path]:
    """As they would be without confinement."""
    for path in map(Path, PATH.findall(line)[:MOST_PATHS]):
        if not (home and path.is_relative_to(home)):
            yield path
        elif exists(at_home := Path.home() / path.relative_to(home)):
            yield at_home
    for name in NOT_ON_A_PATH.findall(line)[:MOST_PATHS]:
        folders = ":".join(variables.get(each, "") for each in ("PATH", "LD_LIBRARY_PATH")).split(":")
        yield from (Path(each) for each in folders if each.startswith("/") and exists(f"{each}/{name}"))


def _advice(path: Path, rules: Rules, denied: bool) -> str:
    """`denied` if the system said that rather than "no such file"."""
    place = path if exists(path) else path.parent
    real = os.path.realpath(place)
    mode = mode_of(real, rules)
    if not exists(place) or mode == WRITE or real.startswith(("/proc", *devices())):
        return ""
    if mode == READ and not (denied and os.access(place, os.W_OK) and not shutil.which(place)):
        return ""
    if place != path and not denied and real in (*rules, "/", "/tmp"):  # it saw the folder, and the file is missing
        return ""
    if any(Path(real).is_relative_to(folder.resolve()) for folder in tracker_folders()):
        return (
            f"Confinement keeps programs out of Allclose's own folder, which holds {path}."
            if denied or place == path
            else ""
        )
    flag = f"--allow-path {shlex.quote(str(place))}"
    if mode == READ or place != path:
        return f"Confinement keeps {place} out of reach. To open it, give the environment {flag}."
    return f"Confinement hides {place}. To show it, give the environment {flag}:ro, or without :ro for writing too."
