"""How git and uv are started to fetch something, with nobody there to answer a question, and why they failed.

The tracker lists commits and releases, and runners fetch them. Both use this file, so that the same settings hold.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from uv import find_uv_bin

# In a session of its own, ssh has no terminal. These close its other way to ask, and leave the user's command as it is.
NEVER_PROMPT = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS_REQUIRE": "never",
    "SSH_ASKPASS": "false",  # for OpenSSH before 8.4
    "LC_ALL": "C",
}
REMEDIES = {
    r"Host key verification failed": "As the user that runs Allclose, connect once with ssh, check the host's key, "
    "and keep it in known_hosts.",
    r"Permission denied \(.*\)|Too many authentication failures": "Allclose types no password or passphrase. Give "
    "the user that runs it a key that the host accepts, in ssh-agent or with no passphrase.",
    r"terminal prompts disabled": "Give the user that runs Allclose a git credential helper.",
}
NO_SOLUTION = "No solution found"  # what uv says when no release fits
LEFT_OUT = ("openvino-telemetry",)  # dependencies that only report on their users, and that nothing needs


def fetch_cause(output: str) -> str:
    """The line that says why git failed, and what to do if it wanted an answer. Banners and warnings come before it."""
    lines = output.strip().splitlines() or [""]
    for pattern, remedy in REMEDIES.items():
        if line := next((line for line in lines if re.search(pattern, line)), ""):
            return f"{line.removeprefix('fatal: ').rstrip('.')}. {remedy}"
    return next((line for line in lines if line.startswith(("fatal:", "ssh:"))), lines[0]).removeprefix("fatal: ")


def depth_option(mirror: Path) -> str:
    """Takes all the history that a shallow source has, also once it has been deepened."""
    return "--unshallow" if (mirror / "shallow").exists() else "--update-shallow"


@contextmanager
def fetching_into(mirror: Path, loose_objects: bool = False) -> Iterator[None]:
    """Clears what git leaves when it is killed or the disk fills. The caller holds the mirror's lock.

    Half-written `loose_objects` may go only where nothing but a fetch writes any.
    """
    _remove_all(mirror, "**/*.lock")
    try:
        yield
    finally:
        _remove_all(mirror, "objects/*/tmp_*" if loose_objects else "objects/pack/tmp_*")
        _remove_all(mirror, "objects/pack/.tmp-*")


def _remove_all(folder: Path, pattern: str) -> None:
    for file in list(folder.glob(pattern)):
        file.unlink(missing_ok=True)


def uv_command() -> list[str]:
    """uv, with the user's and the system's settings, and none from a project that happens to lie above the folder."""
    return [find_uv_bin(), "--project", "/", "--color", "never"]


def uv_cause(output: str) -> str:
    """Why uv failed, as one line. An index that refuses a login shows only in a hint."""
    text, *hints = (" ".join(part.split()) for part in re.split(r"\n\s*hint:", output))
    because = re.search(r"Because (.*?)(?: and you require|, we can conclude|$)", text)
    cause = because[1] if because else text[text.find("error:") :].removeprefix("error: ") or "uv gave no reason"
    return ". ".join([cause, *(hint for hint in hints if re.search(r"\b40[13] [A-Z]", hint))])
