"""Real builds, watched through the real command."""

import os
import pty
import re
import subprocess
from contextlib import suppress

import pytest

from tests.support import BAD, CHECK

pytestmark = pytest.mark.slow

# The build prints a secret in two parts, and then waits until it is let go.
BUILD = (
    r"""printf '\033[1mcompiling\033[0m\nusing %.9s' "$TOKEN"; sleep 1.5; echo "${TOKEN#?????????}";"""
    " until test -e {gate}/open; do sleep 0.05; done; echo linking"
)


@pytest.fixture
def gate(allclose, repository, tmp_path):
    (gate := tmp_path / "gate").mkdir()
    repository.commit(BAD)
    given = ["--secret", "TOKEN=made-up-token-1234567", "--allow-path", gate]
    allclose("project", "add", "p", "--git", repository.path, "--build", BUILD.replace("{gate}", str(gate)), *given)
    allclose("case", "add", "p", "--issue", 1, "--name", "dense", "--command", CHECK)
    yield gate / "open"
    (gate / "open").touch()


def read_until(stream, words):
    lines = []
    for line in stream:
        lines.append(line)
        if words in line:
            return "".join(lines)
    raise AssertionError(f"{words!r} is not in {lines}")


def test_a_build_is_followed_to_its_end_while_verify_writes_to_a_pipe(allclose, gate):
    with allclose.start("verify", "p", "--revision", "main") as verify:
        told = read_until(verify.stdout, "is building on")
        with allclose.start("build", "log", "p", "--follow") as follower:
            followed = read_until(follower.stdout, "using")
            gate.touch()
            followed += follower.stdout.read()
        told += verify.stdout.read()
    first, *log, last = followed.splitlines()
    assert log == ["compiling", "using $TOKEN", "linking"]
    assert " is building on " in first and " took " in last
    assert " built in " in told and not re.search("made-up|[\x1b\r]", told)


def test_a_terminal_gets_the_log_in_a_footer_that_is_erased(allclose, gate):
    ours, theirs = pty.openpty()
    name, shown = os.ttyname(theirs), b""
    allclose.variables["TERM"] = "xterm"
    # The first terminal that the leader of a session opens becomes its own.
    own = {"start_new_session": True, "preexec_fn": lambda: os.close(os.open(name, os.O_RDWR))}
    with allclose.start("verify", "p", "--revision", "main", stdout=theirs, stderr=subprocess.STDOUT, **own):
        os.close(theirs)
        with os.fdopen(ours, "rb", buffering=0) as screen, suppress(OSError):  # which is how a terminal ends
            while data := screen.read(4096):
                shown += data
                if b"using $TOKEN" in shown:
                    gate.touch()
    assert b"so far\r\n    compiling\r\n    using $TOKEN" in shown and b"made-up" not in shown
    assert re.search(rb"\x1b\[Jp \w+ built in", shown)
