"""Undoes what runs wrote in a checkout, so that one run's leftovers cannot make the next one pass."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event

from workers.builds.recipe import Build
from workers.cache import lock, remove, try_lock


@contextmanager
def clean_checkout(build: Build, cancelled: Event) -> Iterator[None]:
    """Runs that overlap share the checkout as it is: cleaning would take files from under the other."""
    in_use = build.entry.lock_file("run")
    with try_lock(in_use) as alone:
        if alone:
            restore(build.checkout, build.pristine)
    with lock(in_use, cancelled, shared=True):
        yield


def restore(folder: Path, model: Path) -> None:
    """Makes `folder` like `model`, times included, writing only what differs."""
    if folder.is_symlink() or not folder.is_dir():
        remove(folder)
        folder.mkdir()
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        folder.chmod(stat.S_IRWXU)
    present, wanted = _listing(folder), _listing(model)
    for name in present.keys() - wanted.keys():
        remove(folder / name)
    for name, state in wanted.items():
        if stat.S_ISDIR(state[0]):
            restore(folder / name, model / name)
        elif present.get(name) != state and (stat.S_ISREG(state[0]) or stat.S_ISLNK(state[0])):
            remove(folder / name)
            shutil.copy2(model / name, folder / name, follow_symlinks=False)


def _listing(folder: Path) -> dict[str, tuple[int, int, int]]:
    with os.scandir(folder) as entries:
        states = {entry.name: entry.stat(follow_symlinks=False) for entry in entries}
    return {name: (state.st_mode, state.st_size, state.st_mtime_ns) for name, state in states.items()}
