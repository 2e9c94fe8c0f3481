"""`allclose check` on small ONNX cases, beside `allclose verify --revision`, which runs each of them once.

    python -m benchmarks.check_cost [--cases 1000] [--rounds 3]

Every figure is the wall time of a whole process; the median of interleaved rounds. Exits 1 if a check takes over 1.5
times as long for each side that it has to run.
"""

import argparse
import json
import shutil
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.throughput import python, seconds, write_case
from tests.repository import Repository

TARGET = 1.5
ALLCLOSE = ("-m", "tracker.cli")
BASELINE, WARM, COLD = "allclose verify --revision", "check, where the head has run", "check, where it has not"


def check_seconds(home: Path, cases: int) -> float:
    started = time.perf_counter()
    printed = python(*ALLCLOSE, "check", "p", "--ref", "change", "--json", home=home)
    taken = time.perf_counter() - started
    assert [case["change"] for case in json.loads(printed)["cases"]] == cases * ["same"]
    return taken


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        root, rng = Path(scratch), np.random.default_rng(0)
        cases = [root / f"test_{number}" for number in range(options.cases)]
        for case in cases:
            write_case(case, rng)
        repository = Repository(root / "repository")
        repository.commit()
        repository.git("switch", "-qc", "change")
        repository.commit()
        repository.git("switch", "-q", "main")
        head = repository.commit()
        python(*ALLCLOSE, "project", "add", "p", "--git", repository.path, home=root / "empty")
        python(*ALLCLOSE, "case", "add", "p", "--issue", 1, "--onnx", *cases, home=root / "empty")
        taken = defaultdict(list)
        for number in range(options.rounds):
            warm, cold = (shutil.copytree(root / "empty", root / f"{name}{number}") for name in ("warm", "cold"))
            taken[BASELINE].append(seconds(*ALLCLOSE, "verify", "p", "--revision", head, home=warm))
            taken[WARM].append(check_seconds(warm, len(cases)))
            taken[COLD].append(check_seconds(cold, len(cases)))
    times = {label: statistics.median(each) for label, each in taken.items()}
    for label, each in times.items():
        print(f"{label:<32} {each:7.2f} s {each / times[BASELINE]:7.2f} times")
    return max(times[WARM], times[COLD] / 2) > TARGET * times[BASELINE]


if __name__ == "__main__":
    sys.exit(main())
