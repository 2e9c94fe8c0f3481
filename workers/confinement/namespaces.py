"""Confines with a user namespace: a file system that holds only the view, and processes and a network of its own.

These are bubblewrap's steps. It may not be installed, and Python has no binding for mount, so they go through libc.
"""
# ruff: noqa: PTH103, PTH110, PTH112, PTH120, PTH123, PTH211

import _socket
import codecs
import ctypes
import fcntl
import os

from workers.confinement import HIDDEN, READ, WRITE, Rules, mode_of

NEWNS, NEWIPC, NEWUSER, NEWPID, NEWNET = 0x20000, 0x8000000, 0x10000000, 0x20000000, 0x40000000
RDONLY, NOSUID, NODEV, NOEXEC, REMOUNT, BIND, REC, UNBINDABLE, PRIVATE = 1, 2, 4, 8, 32, 4096, 1 << 14, 1 << 17, 1 << 18
DETACH = 2
SIOCSIFFLAGS, LOOPBACK_UP = 0x8914, b"lo".ljust(16, b"\0") + bytes(ctypes.c_short(1)).ljust(24, b"\0")
OWN = {"/dev": HIDDEN, "/dev/pts": WRITE, "/dev/shm": WRITE, "/proc": WRITE, "/tmp": WRITE, "/var/tmp": WRITE}
KERNEL_SETTINGS = ("/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus")  # root needs no capability for these
DEVICE_LINKS = {
    "/dev/fd": "/proc/self/fd",
    "/dev/ptmx": "pts/ptmx",
    **{f"/dev/{name}": f"/proc/self/fd/{number}" for number, name in enumerate(("stdin", "stdout", "stderr"))},
}

_libc = ctypes.CDLL(None, use_errno=True)


def prepare() -> None:
    """In the guard, whose next child is then the first process of the namespace."""
    user, group = os.getuid(), os.getgid()
    try:
        _call("unshare", NEWUSER | NEWPID)
    except OSError:
        if user != 0:
            raise
        _call("unshare", NEWPID)  # root may need no user namespace
        return
    for name, text in {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}.items():
        if os.path.exists(path := f"/proc/self/{name}"):
            with open(path, "w") as file:
                file.write(text)


def confine(rules: Rules, links: dict[str, str], devices: list[str], scratch: str, network: bool) -> None:
    """Returns in a second process, since the first ignores signals such as SIGABRT."""
    _call("unshare", NEWNS | NEWIPC | (0 if network else NEWNET))
    if not network:
        fcntl.ioctl(_socket.socket(_socket.AF_INET, _socket.SOCK_DGRAM), SIOCSIFFLAGS, LOOPBACK_UP)
    own = {path: mode for path, mode in OWN.items() if rules.get(path) not in (READ, WRITE)}
    rules = dict.fromkeys(devices, READ) | rules | own  # a device on a read-only mount still takes writes
    root, temporary = f"{scratch}/root", f"{scratch}/for-fixed-paths"  # such as /tmp/model.onnx
    for folder in (root, temporary):
        os.makedirs(folder)
    _mount(None, "/", flags=REC | PRIVATE)
    _mount_empty(root)
    _mount(None, root, flags=UNBINDABLE)  # or a folder that holds it would bring in a writable copy
    for path in sorted(rules):
        if path in own:
            _mount_own(path, root + path, temporary)
        else:
            _show(path, root + path, rules[path])
    for link, target in (DEVICE_LINKS | links).items():
        if not os.path.lexists(root + link):
            os.makedirs(os.path.dirname(root + link), exist_ok=True)
            os.symlink(target, root + link)
    os.chdir(root)
    _call("pivot_root", b".", b".")
    _call("umount2", b".", DETACH)
    os.chdir("/")
    _make_read_only(rules | dict.fromkeys(KERNEL_SETTINGS, READ))
    if program := os.fork():
        _reap_until(program)


def _show(path: str, target: str, mode: str) -> None:
    is_folder = os.path.isdir(path)
    if not os.path.exists(target):
        os.makedirs(target if is_folder else os.path.dirname(target), exist_ok=True)
        if not is_folder:
            open(target, "x").close()
    if mode == HIDDEN and is_folder:
        _mount_empty(target)
    else:
        _mount(os.devnull if mode == HIDDEN else path, target, flags=BIND | REC)


def _mount_own(path: str, target: str, temporary: str) -> None:
    os.makedirs(target, exist_ok=True)
    if path == "/proc":
        _mount("proc", target, "proc", NOSUID | NODEV | NOEXEC)
        for setting in (target + each.removeprefix(path) for each in KERNEL_SETTINGS):
            if os.path.exists(setting):
                _mount(setting, setting, flags=BIND | REC)
    elif path == "/dev/pts":
        _mount("devpts", target, "devpts", options=b"newinstance,ptmxmode=0666")
    elif path.endswith("/tmp"):
        _mount(temporary, target, flags=BIND)
    else:
        _mount_empty(target)


def _mount_empty(target: str) -> None:
    _mount("tmpfs", target, "tmpfs", options=b"mode=755")  # in a sticky folder, `> /dev/null` fails but for root


def _make_read_only(rules: Rules) -> None:
    """Each mount by itself, those that came with a folder too."""
    with open("/proc/self/mountinfo", "rb") as file:
        points = {os.fsdecode(codecs.escape_decode(line.split(b" ")[4])[0]) for line in file}
    for point in sorted(points):
        if mode_of(point, rules) != WRITE and os.path.exists(point):
            flags = os.statvfs(point).f_flag
            if not flags & RDONLY:
                _mount(None, point, flags=REMOUNT | BIND | RDONLY | flags & (NOSUID | NODEV | NOEXEC))


def _reap_until(program: int) -> None:
    """When this process ends, the kernel kills all others in the namespace."""
    os.close(0)  # so that the runner's writes fail once the program is gone
    while True:
        ended, status = os.wait()
        if ended == program:
            code = os.waitstatus_to_exitcode(status)
            os._exit(code if code >= 0 else 128 - code)


def _mount(source: str | None, target: str, kind: str = "", flags: int = 0, options: bytes | None = None) -> None:
    arguments = (source and os.fsencode(source), os.fsencode(target), kind.encode(), ctypes.c_ulong(flags), options)
    _call("mount", *arguments, about=source or target)


def _call(function: str, *arguments: object, about: str = "") -> None:
    if getattr(_libc, function)(*arguments):
        number = ctypes.get_errno()
        raise OSError(number, f"{function} {about}".rstrip() + f": {os.strerror(number)}")
