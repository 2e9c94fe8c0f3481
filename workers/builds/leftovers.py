"""Removes from the build tree what CMake and Ninja would carry from one commit into the build of another."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from workers.confinement.launcher import Access, Launcher
from workers.machine.cache import remove
from workers.machine.limits import build_seconds

CACHE = "CMakeCache.txt"
PRODUCT = re.compile(r'^  "(.+)"$', re.MULTILINE)  # in a target's cmake_clean.cmake


def before_moving(tree: Path) -> None:
    """CMake's cache would keep an option's old default. Without it, CMake configures again and keeps the objects."""
    for folder in _build_folders(tree):
        (folder / CACHE).unlink(missing_ok=True)
    # CMake's file(COPY) takes a file for unchanged if its time moved by less than a second.
    with suppress(OSError):
        time.sleep(min(1, max(0, (tree / ".git/index").stat().st_mtime + 1 - time.time())))


def after_building(tree: Path, launcher: Launcher, variables: Mapping[str, str]) -> None:
    """Removes the products of targets that this commit lacks, or a run could start another commit's test program."""
    for folder in _build_folders(tree):
        if not (folder / "build.ninja").exists():
            _remove_dead_makefile_targets(folder)
        elif not any(folder.glob("build-*.ninja")):  # with several configurations, all but one would seem dead
            launcher.run(
                ["/bin/sh", "-c", "ninja -t cleandead"], folder, variables, Access([], [tree]), build_seconds()
            )


def _build_folders(tree: Path) -> Iterator[Path]:
    """Only the outermost, since those inside are of dependencies, which their stamps call configured."""
    for folder, inside, files in os.walk(tree):
        if CACHE in files or "build.ninja" in files:
            inside.clear()
            yield Path(folder)


def _remove_dead_makefile_targets(folder: Path) -> None:
    """The build wrote these lists, so nothing that they name outside the folder is touched."""
    if not (listing := folder / "CMakeFiles/TargetDirectories.txt").is_file():
        return
    live = {Path(line).resolve() for line in listing.read_text(errors="replace").splitlines()}
    dead = set(_target_folders(folder)) - live
    kept = {product for target in live for product in _products(target)} if dead else set()
    for path in {product for target in dead for product in _products(target)} - kept:
        if path.parent.resolve().is_relative_to(folder):
            remove(path)


def _target_folders(build_folder: Path) -> Iterator[Path]:
    for folder, inside, files in os.walk(build_folder):
        if CACHE in files and Path(folder) != build_folder:
            inside.clear()
        elif "cmake_clean.cmake" in files:
            yield Path(folder)


def _products(target: Path) -> list[Path]:
    script = target / "cmake_clean.cmake"
    names = PRODUCT.findall(script.read_text(errors="replace")) if script.is_file() else []
    return [Path(os.path.normpath(target.parent.parent / name)) for name in names]
