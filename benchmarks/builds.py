"""Count and time what is spent on builds, and how well a streak fills the slots.

    python -m benchmarks.builds runners      two real runners bisect and close three bugs: builds for each revision
    python -m benchmarks.builds slots        closing with a streak of 25 one-second runs, on four slots against one
    python -m benchmarks.builds incremental  a googletest project under ctest, incremental against clean builds

In the first two, builds and tests only sleep, so that the number of cores does not matter.
"""

import argparse
import os
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from tests.repository import BAD, CHECK, GOOD, Repository
from tests.servers import wait_until
from tests.team import ALLCLOSE, Team

BUGS = (1, 2, 3)
CMAKE = """cmake_minimum_required(VERSION 3.16)
project(kernels CXX)
find_package(GTest REQUIRED)
enable_testing()
add_library(kernels SHARED {kernels})
add_executable(test_kernels test_kernels.cpp)
target_link_libraries(test_kernels kernels GTest::gtest_main)
add_test(NAME kernels COMMAND test_kernels)"""
KERNEL = """#include <numeric>
#include <random>
#include <vector>
double kernel{number}() {{ std::vector<double> x(4, {value}); return std::accumulate(x.begin(), x.end(), 0.0); }}"""
TEST = "#include <gtest/gtest.h>\ndouble kernel0();\nTEST(Kernel, Sums) { EXPECT_EQ(kernel0(), 4); }"


def two_runners(folder: Path, build_seconds: float = 6) -> None:
    """Three bugs are reported one after another, on the same commit, and each has its own fix."""
    repository, made = Repository(folder / "repository"), folder / "made" / "builds"
    made.parent.mkdir()
    bad = repository.commit(files={f"src/{number}.sh": BAD for number in BUGS})
    fixes = [repository.commit(files={f"src/{number}.sh": GOOD}) for number in BUGS]
    with Team(folder) as team:
        build = f"echo $ALLCLOSE_REVISION >> {made}; sleep {build_seconds}"
        team.allclose("project", "add", "p", "--git", repository.path, "--build", build, "--allow-path", made.parent)
        team.allclose("project", "set", "p", "--flake-seconds", 0)
        team.start_tracker()
        for runner in ("runner-rocm", "runner-cuda"):
            team.start_runner(runner, "p/local")
        wait_until(lambda: len(team.query("SELECT 1 FROM tracker_offer")) == 2)
        for number in BUGS:
            case = ("--issue", number, "--name", "k", "--command", f'n={number}; . "./src/$n.sh"', "--known-bad", bad)
            team.allclose("case", "add", "p", *case)
        wait_until(lambda: not team.query("SELECT 1 FROM tracker_issue WHERE state = 'open'"), seconds=600)
        assert sorted(issue["fixed_by"] for issue in team.issues("p")) == sorted(fixes)
    built = made.read_text().split()
    builds, revisions = len(built), len(set(built))
    print(f"{builds} builds of {revisions} revisions: {builds / revisions:.2f} for each, where 1 is the least.")


def slots(folder: Path) -> None:
    repository = Repository(folder / "repository")
    bad, _ = repository.commit(BAD), repository.commit(GOOD)
    spans = {}
    for count in (1, 4):
        home, times = folder / f"home{count}", folder / f"times{count}" / "times"
        times.parent.mkdir()
        _allclose(home, "project", "add", "p", "--git", repository.path, "--allow-path", times.parent)
        _allclose(home, "project", "set", "p", "--streak", 25, "--flake-seconds", 0)
        command = f"date +%s.%N >> {times}; sleep 1; date +%s.%N >> {times}; {CHECK}"
        _allclose(home, "case", "add", "p", "--issue", 1, "--name", "k", "--command", command, "--known-bad", bad)
        _allclose(home, "verify", "p", ALLCLOSE_SLOTS=str(count))
        stamps = [float(each) for each in times.read_text().split()]
        spans[count] = max(stamps) - min(stamps)
        print(f"ALLCLOSE_SLOTS={count}: {len(stamps) // 2} runs in {spans[count]:.1f} s")
    print(f"Four slots close the issue {spans[1] / spans[4]:.1f}x as fast as one.")


def incremental(folder: Path, kernels: int = 20) -> None:
    """Each commit changes one of the library's files. They are built out of order, as by a bisection."""
    repository = Repository(folder / "repository")
    files = {f"kernel{number}.cpp": KERNEL.format(number=number, value=1) for number in range(kernels)}
    repository.commit(files=files | {"CMakeLists.txt": CMAKE.format(kernels=" ".join(files)), "test_kernels.cpp": TEST})
    commits = [repository.commit(files={f"kernel{n}.cpp": KERNEL.format(number=n, value=2)}) for n in range(1, 6)]
    later = {}
    for flag in ("--no-incremental", "--incremental"):
        home, build = folder / flag, f"cmake -B build && cmake --build build -j {os.cpu_count()}"
        _allclose(home, "project", "add", "p", "--git", repository.path, "--build", build, flag)
        _allclose(home, "case", "add", "p", "--issue", 1, "--name", "k", "--command", "cd build && ctest -V")
        for position in (4, 0, 2, 1):
            _allclose(home, "verify", "p", "--revision", commits[position])
        with closing(sqlite3.connect(home / "allclose.sqlite3")) as database:
            assert database.execute("SELECT DISTINCT outcome FROM tracker_run").fetchall() == [("pass",)]
            first, *rest = (seconds for (seconds,) in database.execute("SELECT seconds FROM tracker_build ORDER BY id"))
        later[flag] = median(rest)
        print(f"{flag}: first {first:.1f} s, then {', '.join(f'{seconds:.1f}' for seconds in rest)} s")
    print(f"After the first, a build is {later['--no-incremental'] / later['--incremental']:.1f}x as fast.")


def _allclose(home: Path, *arguments: object, **variables: str) -> None:
    variables = {**os.environ, "ALLCLOSE_HOME": str(home), **variables}
    subprocess.run([*ALLCLOSE, *map(str, arguments)], env=variables, check=True, stdout=subprocess.DEVNULL)


def main() -> None:
    parts = {"runners": two_runners, "slots": slots, "incremental": incremental}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    with TemporaryDirectory() as folder:
        parts[parser.parse_args().part](Path(folder))


if __name__ == "__main__":
    main()
