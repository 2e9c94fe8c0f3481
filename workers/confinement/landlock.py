"""Confines with Landlock and seccomp, which work where user namespaces are forbidden, as in Docker and on Ubuntu."""

import errno
import os
import socket
from collections.abc import Iterator
from pathlib import Path

import pyseccomp as seccomp
from landlockpy import AccessFS, AccessNet, Ruleset, Scope

from workers.confinement import HIDDEN, READ, WRITE, Rules, mode_of

STOPS_TRUNCATING, GUARDS_SOCKETS = 3, 9  # versions of Landlock
RIGHTS = {
    READ: AccessFS.READ_FILE | AccessFS.READ_DIR | AccessFS.EXECUTE,
    WRITE: ~AccessFS.NONE & ~(AccessFS.MAKE_BLOCK | AccessFS.MAKE_CHAR),
}
OF_A_FILE = AccessFS.EXECUTE | AccessFS.READ_FILE | AccessFS.WRITE_FILE | AccessFS.TRUNCATE | AccessFS.IOCTL_DEV
OF_A_DEVICE = OF_A_FILE & ~AccessFS.EXECUTE | AccessFS.READ_DIR


def prepare() -> None:
    """The guard itself needs nothing."""


def confine(rules: Rules, links: dict[str, str], devices: list[str], scratch: str, network: bool) -> None:
    # CUDA names its threads through /proc. Only root could write anything there that matters.
    in_proc = RIGHTS[READ] if os.access("/proc/sys/kernel/core_pattern", os.W_OK) else OF_A_DEVICE
    rules = {"/dev/shm": WRITE} | rules
    grants = [("/proc", in_proc), ("/proc/self", OF_A_DEVICE), *((device, OF_A_DEVICE) for device in devices)]
    grants += [grant for path, mode in rules.items() if mode != HIDDEN for grant in _around_exceptions(path, rules)]
    with Ruleset(handled_net=AccessNet.NONE, scoped=Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET) as ruleset:
        if ruleset.abi_version < STOPS_TRUNCATING:
            raise OSError("it needs Linux 6.2 or newer")
        for path, rights in grants:
            if Path(path).exists():
                ruleset.allow_path(
                    path, rights if Path(path).is_dir() else rights & (OF_A_FILE | AccessFS.RESOLVE_UNIX)
                )
        ruleset.restrict()
    if not network:
        _forbid_network(local_sockets=ruleset.abi_version >= GUARDS_SOCKETS)


def _around_exceptions(path: str, rules: Rules) -> Iterator[tuple[str, AccessFS]]:
    """Landlock only adds rights, so a folder with a stricter rule inside is granted entry by entry."""
    mode, inside = mode_of(path, rules) or HIDDEN, path.rstrip("/") + "/"
    if not any(other.startswith(inside) and rules[other] not in (mode, WRITE) for other in rules):
        yield path, RIGHTS[mode]
        return
    yield path, AccessFS.READ_DIR
    for entry in Path(path).iterdir():
        if str(entry) not in rules and not entry.is_symlink():
            yield from _around_exceptions(str(entry), rules)


def _forbid_network(local_sockets: bool) -> None:
    """Landlock knows only TCP and UDP, and on older kernels neither."""
    calls, unreachable = seccomp.SyscallFilter(seccomp.ALLOW), seccomp.ERRNO(errno.ENETUNREACH)
    calls.add_rule(unreachable, "socket", seccomp.Arg(0, seccomp.NE, socket.AF_UNIX))
    calls.add_rule(seccomp.ERRNO(errno.ENOSYS), "io_uring_setup")  # which makes sockets too
    if not local_sockets:  # such as Docker's, or the desktop's bus
        calls.add_rule(unreachable, "connect")
    calls.load()
