"""What ten times the failures cost to import: `python -m benchmarks.import_cost`.

Each figure is the processor time of a whole `allclose import`, less that of one with a single failure; the least of
three. Exits 1 if ten times the log costs more than ten times as much, with a tenth allowed for noise.
"""

import resource
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.parse_speed import FAILURE
from benchmarks.throughput import python
from tests.repository import Repository

SIZES = (200, 2_000)
OUTPUT = "INFO compiling kernel for gfx90a, with the usual options\n" * 80
ALLCLOSE = ("-m", "tracker.cli")


def seconds(root: Path, failures: int) -> float:
    log, home = root / "ci.log", root / "home"
    log.write_text("".join(FAILURE.format(number) + OUTPUT for number in range(failures)))
    shutil.copytree(root / "empty", home)
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    assert f"{failures:,} case" in python(*ALLCLOSE, "import", "p", log, home=home)
    shutil.rmtree(home)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main() -> int:
    with TemporaryDirectory() as scratch:
        root = Path(scratch)
        Repository(root / "repository").commit()
        python(*ALLCLOSE, "project", "add", "p", "--git", root / "repository", home=root / "empty")
        start, small, large = (min(seconds(root, size) for _ in range(3)) for size in (1, *SIZES))
    ratio = (large - start) / (small - start)
    print(f"Start-up {start:.2f} s; then {small - start:.2f} s for {SIZES[0]:,} failures", end=" ")
    print(f"and {large - start:.2f} s for {SIZES[1]:,}: {ratio:.1f} times as much.")
    return ratio > 11


if __name__ == "__main__":
    sys.exit(main())
