"""How fast large logs are read, and in how much memory: `python benchmarks/parse_speed.py [MEGABYTES]`.

Each log is read in a process of its own. The baseline is a Python loop that looks for one word in each line of the same
file, in the same run. Times are processor time, so other work on the machine matters little.
"""

import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tracker.reports import read_file

MB = 1_000_000
TARGET_MB_PER_SECOND = 50
TARGET_MEMORY_MB = 200
STAMP = "2026-01-05T10:11:12.1234567Z"
FAILURE = """
FAIL: test_gemm_{} (__main__.GemmTest)
AssertionError:
Not equal to tolerance rtol=0.001, atol=1e-05

Mismatched elements: 2 / 8 (25%)
Max absolute difference: 0.5
Max relative difference: 0.25
Ran 1 test in 0.1s
"""
FAILURE_EVERY_MB = 10
LINES: dict[str, Callable[[int], str]] = {
    "build output": lambda n: f"{STAMP} [ 42%] Building CXX object src/CMakeFiles/ops.dir/op_{n}.cpp.o -Werror\n",
    "passing pytest": lambda n: f"{STAMP} tests/test_ops.py::test_conv[{n}-float16] PASSED        [ 42%]\n",
    "passing googletest": lambda n: f"58: [ RUN      ] Conv.Pad/{n}\n58: [       OK ] Conv.Pad/{n} (1 ms)\n",
    "passing ctest": lambda n: f"{STAMP} 7/900 Test #{n % 900}: test_op_{n} ...............   Passed    0.10 sec\n",
    "passing MIOpen": lambda n: f"bin/test_conv2d --float --input {n}\nerror: 3e-08\nMax diff: 0.0009\n",
    "passing sessions": lambda n: (
        f"===== test session starts =====\nt.py::test_{n} XFAIL (slow) [100%]\n===== 1 xfailed in 0.40s =====\n"
    ),
    "noisy logger": lambda n: f"{STAMP} {'ERROR' if n % 50 == 0 else 'INFO'} cache: lookup {n} failed, compiling\n",
    "one enormous line": lambda n: f"@{n} = gpu::gemm[alpha=1,beta=0](@1,@2) -> float_type, {{1, 28}}, {{28, 1}} ",
    "one enormous word": lambda n: f"{n:064x}",
}


def write_log(path: Path, line: Callable[[int], str], megabytes: int) -> int:
    """Write the log, and return how many failures are in it."""
    lines = failures = 0
    with path.open("w") as log:
        while log.tell() < megabytes * MB:
            log.writelines(map(line, range(lines, lines + 1000)))
            lines += 1000
            if log.tell() >= min((failures + 1) * FAILURE_EVERY_MB, megabytes) * MB:
                failures += 1
                log.write(FAILURE.format(failures).replace("\n", "\n" if "\n" in line(0) else " "))
    return failures


def read(path: Path) -> tuple[int, float, float]:
    started = time.process_time()
    found = sum(failure.mismatched == 2 for failure in read_file(path).failures)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return found, time.process_time() - started, peak / MB


def baseline(path: Path) -> float:
    started = time.process_time()
    with path.open() as log:
        sum("FAIL" in line for line in iter(lambda: log.readline(MB), ""))
    return time.process_time() - started


def main(megabytes: int) -> int:
    print(f"{'log':<20}{'MB/s':>8}{'x baseline':>12}{'peak MB':>9}")
    missed = 0
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "ci.log"
        for name, line in LINES.items():
            failures = write_log(path, line, megabytes)
            with ProcessPoolExecutor(1) as pool:
                found, seconds, memory = pool.submit(read, path).result()
            speed = path.stat().st_size / MB / seconds
            met = found == failures and speed >= TARGET_MB_PER_SECOND and memory < TARGET_MEMORY_MB
            missed += not met
            note = "" if met else f"  misses the target; found {found} of {failures} failures"
            print(f"{name:<20}{speed:>8.0f}{seconds / baseline(path):>12.1f}{memory:>9.0f}{note}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if len(sys.argv) > 1 else 200))
