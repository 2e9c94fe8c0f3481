"""Finds in a failed program's log what confinement denied it, and names the flag that helps."""
# ruff: noqa: PTH110 - unlike pathlib's, this `exists` never raises

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from os.path import exists
from pathlib import Path
from tempfile import gettempdir

from workers.confinement import HIDDEN, READ, WRITE, Rules, mode_of
from workers.confinement.processes import SCRATCH_PREFIX
from workers.confinement.view import devices, tracker_folders
from workers.shared.variables import trusted_variables

LAST_CHARACTERS, LAST_LINES, MOST_PATHS = 6000, 3, 20
EXCEPTION = re.compile(r"(?:E\s+)?[\w.]*(?:Error|Exception|error)\b[^:]{0,20}: |\s*what\(\):|.*C\+\+ exception")
WRONG_RESULT = re.compile(r"AssertionError|^E\s+assert |\bFAIL|(?i:mismatch|not close|\bdiff(?:erence)?\b|tolerance)")
DENIED = re.compile("Read-only file system|Permission denied|Operation not permitted", re.IGNORECASE)
NOT_FOUND = re.compile(
    r"No such file|not found|(?:does not|doesn't|non) ?exist|(?:can ?not|can't|could not|\w+ to) (?:open|find|cd)",
    re.IGNORECASE,
)
WRITING = re.compile("Read-only|cannot (?:create|touch)|for writing", re.IGNORECASE)
PATH = re.compile(r"""(?<=['"‘`])/[^'"’`\n]+(?=['"’])|(?<![\w:/.'"])/[^\s'"’:,;()]*[^\s'"’:,;().]""")  # noqa: RUF001
NOT_ON_A_PATH = re.compile(r"(?<!\S)([\w.+-]+): (?:(?:command )?not found|cannot open shared object|No such file)")
NO_VARIABLE = re.compile(r"KeyError: '(\w+)'|(\w+): (?:parameter (?:null or )?not set|unbound variable)")
NO_NETWORK = re.compile(
    "Network is unreachable|failure in name resolution|Name or service not known|Could not resolve|Connection refused"
    "|Couldn't connect to|Failed to establish a new connection",
    re.IGNORECASE,
)
OFFLINE = (
    "Code from a report has no network. A maintainer who trusts it can add it as their own, with `allclose case add`."
)


def fatal_lines(log: str, crashed: bool) -> list[str]:
    """The lines that say what a run died of. A denial elsewhere in the log may have been harmless."""
    lines = [line for line in log[-LAST_CHARACTERS:].splitlines() if line.strip()]
    raised = list(filter(EXCEPTION.match, lines))
    suspects = raised or ([] if crashed else lines[-LAST_LINES:])
    return [] if any(map(WRONG_RESULT.search, suspects)) else suspects


def last_lines(log: str) -> list[str]:
    """The lines that may say why a build failed. Its tools print much after the cause, and no verdict is at stake."""
    return [line for line in log[-LAST_CHARACTERS:].splitlines() if "warn" not in line.lower()]


@dataclass(frozen=True)
class Grants:
    """What a program was given."""

    variables: Mapping[str, str]
    rules: Rules
    home: Path | None
    network: bool
    by_landlock: bool
    is_reproducer: bool  # a build is given variables in another way

    def explain(self, lines: list[str]) -> str:
        """Empty if the lines show no denial."""
        return next(filter(None, map(self._explain, reversed(lines))), "")

    def _explain(self, line: str) -> str:
        if not self.network and NO_NETWORK.search(line):
            return OFFLINE
        if self.by_landlock and "out of pty devices" in line:
            return "Landlock allows no pseudo-terminal. Allow user namespaces, or give --allow-path /dev."
        if self.is_reproducer and (match := NO_VARIABLE.search(line)):
            return self._about_variable(match[1] or match[2])
        if DENIED.search(line) or NOT_FOUND.search(line):
            return next(filter(None, (self._about_path(path, line) for path in self._paths_in(line))), "")
        return ""

    def _about_variable(self, name: str) -> str:
        if name in trusted_variables() and name not in (*self.variables, "HOME", "TMPDIR"):
            return f"The runner's {name} is not passed on. Give it to the environment with --set or --secret."
        return ""

    def _paths_in(self, line: str) -> Iterator[Path]:
        """The paths that the line is about, as they would be without confinement."""
        for path in map(Path, PATH.findall(line)[:MOST_PATHS]):
            if not (self.home and path.is_relative_to(self.home)):
                yield path
            elif exists(at_home := Path.home() / path.relative_to(self.home)):
                yield at_home
        folders = ":".join(self.variables.get(each, "") for each in ("PATH", "LD_LIBRARY_PATH")).split(":")
        for name in NOT_ON_A_PATH.findall(line)[:MOST_PATHS]:
            yield from (Path(each) for each in folders if each.startswith("/") and exists(f"{each}/{name}"))

    def _about_path(self, path: Path, line: str) -> str:
        place = path if exists(path) else path.parent
        real = os.path.realpath(place)
        is_everyones = real.startswith(("/proc", *devices(), os.path.realpath(f"{gettempdir()}/{SCRATCH_PREFIX}")))
        if is_everyones or not exists(place):
            return ""
        mode, denied = mode_of(real, self.rules), bool(DENIED.search(line))
        if mode == WRITE:
            holds_hidden = any(each.startswith(f"{real}/") and its == HIDDEN for each, its in self.rules.items())
            if self.by_landlock and denied and holds_hidden:
                return f"Landlock allows no new files in {place}, which holds what is hidden. Use a folder inside it."
            return ""
        if mode == READ:
            would_work = denied and os.access(place, os.W_OK) and not shutil.which(place)
        else:  # a file that is missing outside too matters only if it was to be made
            saw_the_folder = self.by_landlock or real in (*self.rules, "/", "/tmp")
            may_be_a_write = bool(WRITING.search(line) or EXCEPTION.match(line)) and not saw_the_folder
            would_work = place == path or denied or may_be_a_write
        return (
            _advice(place, real, writes=mode == READ or place != path or bool(WRITING.search(line)))
            if would_work
            else ""
        )


def _advice(place: Path, real: str, writes: bool) -> str:
    if any(Path(real).is_relative_to(folder.resolve()) for folder in tracker_folders()):
        return f"Confinement keeps programs out of Allclose's own folder, which holds {place}."
    if real == "/tmp":
        return "Landlock keeps /tmp out of reach. Write to $TMPDIR, or allow user namespaces on the runner."
    flag = f"--allow-path {shlex.quote(str(place))}"
    if writes:
        return f"Confinement keeps {place} out of reach. To open it, give the environment {flag}."
    return f"Confinement hides {place}. To show it, give the environment {flag}:ro, or without :ro for writing too."
