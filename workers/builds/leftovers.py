"""Removes from the build tree what CMake and Ninja would carry from one commit into the build of another."""

import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from workers.confinement.launcher import Access, Launcher
from workers.machine.cache import remove
from workers.machine.limits import build_seconds

CACHE = "CMakeCache.txt"
PRODUCT = re.compile(r'^  "(.+)"$', re.MULTILINE)  # in a target's cmake_clean.cmake


@contextmanager
def removed(tree: Path, launcher: Launcher, variables: Mapping[str, str]) -> Iterator[None]:
    """For the block that moves the tree to another commit and builds that."""
    folders = list(_build_folders(tree))
    earlier = _dated(product for folder in folders for each in _own_folders(folder) for product in _products(each))
    for folder in folders:
        _forget_configuration(folder)
    # CMake's file(COPY) takes a file for unchanged if its time moved by less than a second.
    with suppress(OSError):
        time.sleep(min(1, max(0, (tree / ".git/index").stat().st_mtime + 1 - time.time())))
    yield
    # What this commit does not make must go, or a run could start another commit's test program.
    for folder in _build_folders(tree):
        for product in _makefile_products(folder):
            earlier.pop(product, None)
        has_several_configurations = any(folder.glob("build-*.ninja"))  # then all but one would seem dead
        if (folder / "build.ninja").exists() and not has_several_configurations:
            cleaning = ["/bin/sh", "-c", "ninja -t cleandead"]
            launcher.run(cleaning, folder, variables, Access([], [tree]), build_seconds())
    for path, _ in _dated(earlier).items() & earlier.items():  # one that changed is now a file of the commit
        if path.parent.resolve().is_relative_to(tree):  # the build wrote the lists, and they may name anything
            remove(path)


def _forget_configuration(build_folder: Path) -> None:
    """The cache would keep an option's old default, and ctest's files old tests. CMake keeps the objects."""
    for folder in list(_own_folders(build_folder)):
        (folder / "CTestTestfile.cmake").unlink(missing_ok=True)
    (build_folder / CACHE).unlink(missing_ok=True)


def _build_folders(tree: Path) -> Iterator[Path]:
    """Only the outermost, since those inside are of dependencies, which their stamps call configured."""
    for folder, inside, files in os.walk(tree):
        if CACHE in files or "build.ninja" in files:
            inside.clear()
            yield Path(folder)


def _own_folders(build_folder: Path) -> Iterator[Path]:
    for folder, inside, files in os.walk(build_folder):
        if CACHE in files and Path(folder) != build_folder:
            inside.clear()
        else:
            yield Path(folder)


def _makefile_products(build_folder: Path) -> list[Path]:
    listing = build_folder / "CMakeFiles/TargetDirectories.txt"
    targets = listing.read_text(errors="replace").splitlines() if listing.is_file() else []
    return [product for target in targets for product in _products(Path(target).resolve())]


def _products(target: Path) -> list[Path]:
    script = target / "cmake_clean.cmake"
    names = PRODUCT.findall(script.read_text(errors="replace")) if script.is_file() else []
    return [Path(os.path.normpath(target.parent.parent / name)) for name in names]


def _dated(paths: Iterable[Path]) -> dict[Path, int]:
    return {path: path.lstat().st_mtime_ns for path in paths if os.path.lexists(path)}
