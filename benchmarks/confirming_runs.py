"""What one confirming run costs: python benchmarks/confirming_runs.py [--device cpu] [--python PYTHON].

A Triton softmax test is tracked as a script and as a pytest command, in a history where it fails and is fixed. Plain
`verify` closes both. The figure is the mean time of the runs of the streak, which includes waiting for parents. Beside
it is the same test in a new interpreter outside Allclose, with Triton's cache warm.

`--device cpu` rehearses it with Triton's interpreter.
"""

import argparse
import json
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

KERNELS = """
import torch
import triton
import triton.language as tl


@triton.jit
def softmax_kernel(out, x, columns, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * columns + tl.arange(0, BLOCK)
    inside = tl.arange(0, BLOCK) < columns
    row = tl.load(x + offsets, mask=inside, other={padding})
    powers = tl.exp(row - tl.max(row, axis=0))
    tl.store(out + offsets, powers / tl.sum(powers, axis=0), mask=inside)


def softmax(x):
    out = torch.empty_like(x)
    softmax_kernel[(x.shape[0],)](out, x, x.shape[1], BLOCK=triton.next_power_of_2(x.shape[1]))
    return out
"""
TEST = """
import os

import torch

from kernels import softmax


def test_softmax():
    x = torch.randn(8, 781, device=os.environ["ALLCLOSE_DEVICE"])
    torch.testing.assert_close(softmax(x), torch.softmax(x, dim=1))
"""
PADDINGS = ["0.0", '-float("inf")']  # by commit; a zero takes a part of each row's sum
PYTEST = "python -m pytest -q test_softmax.py"
BASELINE_RUNS = 3


def make_history(folder: Path, versions: list[dict[str, str]]) -> list[str]:
    """A commit for each version of the files."""

    def git(*arguments: str) -> str:
        identity = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.invalid"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True).strip()

    folder.mkdir()
    git("init", "--quiet", "--initial-branch=main")
    for number, files in enumerate(versions):
        for name, text in (files | {"VERSION": str(number)}).items():
            (folder / name).write_text(text)
        git("add", "--all")
        git("commit", "--quiet", f"--message=Version {number}")
    return git("rev-list", "--reverse", "main").split()


def allclose(folder: Path, *arguments: object) -> str:
    argv = [sys.executable, "-m", "tracker.cli", *map(str, arguments)]
    variables = {**os.environ, "ALLCLOSE_HOME": str(folder / "home"), "DATABASE_URL": "", "REDIS_URL": ""}
    return subprocess.check_output(argv, cwd=Path(__file__).parents[1], env=variables, text=True)


def time_new_interpreter(argv: list[str], checkout: Path, settings: dict[str, str]) -> float:
    """The median, after one run that warms the caches."""
    cache = {"TRITON_CACHE_DIR": str(checkout.with_name("triton")), "PYTHONPATH": str(checkout)}
    seconds = []
    for _ in range(1 + BASELINE_RUNS):
        started = time.monotonic()
        subprocess.run(argv, cwd=checkout, env=os.environ | cache | settings, check=True, stdout=subprocess.DEVNULL)
        seconds.append(time.monotonic() - started)
    return statistics.median(seconds[1:])


def measure(folder: Path, device: str, python: str) -> dict[str, bool]:
    """Prints the figures, and gives the checks."""
    checkout, script = folder / "softmax", folder / "softmax.py"
    versions = [{"kernels.py": KERNELS.format(padding=padding), "test_softmax.py": TEST} for padding in PADDINGS]
    bad, fix = make_history(checkout, versions)
    script.write_text(f"{TEST}\n\ntest_softmax()\n")
    settings = {"TRITON_INTERPRET": str(int(device == "cpu"))}
    environment = [
        "--device",
        device,
        "--python",
        python,
        *(f"--set={name}={value}" for name, value in settings.items()),
    ]
    allclose(folder, "project", "add", "softmax", "--git", checkout, *environment)
    forms = {"command": (PYTEST, [python, *PYTEST.split()[1:]]), "script": (script, [python, str(script)])}
    checks = {}
    for number, (form, (reproducer, argv)) in enumerate(forms.items(), 1):
        new = time_new_interpreter(argv, checkout, settings | {"ALLCLOSE_DEVICE": device})
        case = ["--issue", number, "--name", form, f"--{form}", reproducer, "--known-bad", bad]
        allclose(folder, "case", "add", "softmax", *case)
        started = time.monotonic()
        allclose(folder, "verify", "softmax")
        seconds = time.monotonic() - started
        issues = json.loads(allclose(folder, "status", "softmax", "--json"))["issues"]
        issue = next(issue for issue in issues if issue["number"] == number)
        runs = issue["cases"][0]["runs"]
        with closing(sqlite3.connect(folder / "home/allclose.sqlite3")) as database:
            durations = dict(database.execute("SELECT id, seconds FROM tracker_run"))
        streak = [durations[run["id"]] for run in runs if run["purpose"] == "streak"]
        mean, median = statistics.mean(streak), statistics.median(streak)
        print(f"{form}: a new interpreter takes {new:.2f} s")
        print(
            f"    {len(streak)} confirming runs: mean {mean:.2f} s ({new / mean:.1f}x as fast), median {median:.2f} s"
        )
        print(f"    all of verify: {len(runs)} runs in {seconds:.0f} s ({new * len(runs) / seconds:.1f}x as fast)")
        checks[f"the {form} is closed, naming its fix"] = issue["fixed_by"] == fix
    return checks


def options_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--python", default=sys.executable, help="an interpreter that has torch, Triton and pytest")
    return parser


def exit_by(checks: dict[str, bool]) -> None:
    for check, holds in checks.items():
        print("ok    " if holds else "FAILED", check)
    sys.exit(not all(checks.values()))


def main() -> None:
    options = options_parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        exit_by(measure(Path(folder), options.device, options.python))


if __name__ == "__main__":
    main()
