"""The whole loop on a real GPU, through the `allclose` command: python benchmarks/gpu_loop.py [--device cpu].

It makes a git history of PyTorch kernels with three bugs, and exits 1 unless Allclose gets each right:

1. a dense layer that is switched to TF32 and back: closed, naming both commits;
2. a gather that reads out of bounds: a device fault, which costs no other case a run;
3. an atomic sum whose order varies: stays open.

It then measures the cost of a confirming run, as confirming_runs.py does alone.

`--device cpu` rehearses it, with rounding in place of TF32 and a shuffle in place of the atomics.
"""

import json
import tempfile
import time
from collections import Counter
from pathlib import Path

from confirming_runs import allclose, exit_by, make_history, measure, options_parser

KERNELS = """
import os
import torch

DEVICE = os.environ["ALLCLOSE_DEVICE"]
TF32 = {tf32}


def dense(x, w):
    torch.backends.cuda.matmul.allow_tf32 = TF32
    if TF32 and DEVICE == "cpu":
        x, w = x.half().float(), w.half().float()
    return (x.to(DEVICE) @ w.to(DEVICE).T).cpu()


def gather(x, index):
    return x.to(DEVICE)[index.to(DEVICE) + 1].cpu()


def atomic_sum(x):
    if DEVICE == "cpu":
        x = x[torch.randperm(len(x), generator=torch.Generator().manual_seed(os.getpid()))]
    cell = torch.zeros(len(x), dtype=torch.long, device=DEVICE)
    return torch.zeros(1, device=DEVICE).index_add_(0, cell, x.to(DEVICE)).cpu()
"""
SCRIPTS = {
    "dense": """
x, w = torch.rand(8, 512), torch.rand(128, 512)
torch.testing.assert_close(kernels.dense(x, w).double(), x.double() @ w.double().T, rtol=1e-5, atol=0)
""",
    "gather": """
x = torch.rand(8)
torch.testing.assert_close(kernels.gather(x, torch.arange(8)), x)
""",
    "atomic_sum": """
x = torch.rand(200_000, generator=torch.Generator().manual_seed(0))
torch.testing.assert_close(kernels.atomic_sum(x).double(), x.double().sum().reshape(1), rtol=5e-6, atol=0)
""",
}
COMMITS, BROKEN_AT, FIXED_AT = 10, 2, 6


def run_loop(folder: Path, device: str, python: str) -> tuple[list[str], list[dict]]:
    versions = [{"kernels.py": KERNELS.format(tf32=BROKEN_AT <= number < FIXED_AT)} for number in range(COMMITS)]
    commits = make_history(folder / "kernels", versions)
    allclose(folder, "project", "add", "gpu", "--git", folder / "kernels", "--device", device, "--python", python)
    for number, (name, body) in enumerate(SCRIPTS.items(), 1):
        script = folder / f"{name}.py"
        script.write_text(f"import torch\nimport kernels\n{body}")
        case = ["--issue", number, "--name", name, "--script", script, "--known-bad", commits[4]]
        allclose(folder, "case", "add", "gpu", *case)
    started = time.monotonic()
    print(allclose(folder, "verify", "gpu"), f"verify took {time.monotonic() - started:.0f} s", sep="")
    issues = json.loads(allclose(folder, "status", "gpu", "--json"))["issues"]
    return commits, sorted(issues, key=lambda issue: issue["number"])


def main() -> None:
    options = options_parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        commits, issues = run_loop(Path(folder), options.device, options.python)
    dense, gather, atomic_sum = issues
    runs = [issue["cases"][0]["runs"] for issue in issues]
    seen = [Counter(run["outcome"] for run in each) for each in runs]
    for name, issue, each, outcomes in zip(SCRIPTS, issues, runs, seen, strict=True):
        worst = max(each, key=lambda run: run["max_abs_diff"] or 0)
        figures = {key: worst[key] for key in ("mismatched", "total", "max_abs_diff", "max_rel_diff")}
        print(f"{name}: {issue['state']}, {dict(outcomes)}, worst {figures}, blockers {issue['blockers']}")
    checks = {
        "dense is closed, naming its fix": (dense["state"], dense["fixed_by"]) == ("closed", commits[FIXED_AT]),
        "dense names the commit that broke it": dense["broken_by"] == commits[BROKEN_AT],
        "gather fails every time": gather["state"] == "open" and set(seen[1]) in ({"error"}, {"crash"}),
        "the fault cost no other case": set(seen[0] + seen[2]) == {"pass", "mismatch"},
        "atomic_sum passes, fails and stays open": atomic_sum["state"] == "open" and len(seen[2]) == 2,
    }
    with tempfile.TemporaryDirectory() as folder:
        exit_by(checks | measure(Path(folder), options.device, options.python))


if __name__ == "__main__":
    main()
