"""Small ONNX cases through `allclose verify --revision`, beside three ways of running them with no tracker.

    python -m benchmarks.throughput [--cases 1000] [--rounds 5]

Every figure is the wall time of whole processes, start-up included; the median of interleaved rounds. Exits 1 if
Allclose takes over 2.5 times as long as the bare loop.
A run with `--sandbox none` shows what confinement adds.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tests.repository import Repository

TARGET = 2.5
FRESH_SAMPLE = 20
OPERATORS = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Max": np.maximum, "MatMul": np.matmul}

BARE_LOOP = """
import sys, numpy as np, onnx, onnxruntime
load = lambda path: onnx.numpy_helper.to_array(onnx.load_tensor(path))
for case in sys.argv[1:]:
    session = onnxruntime.InferenceSession(f"{case}/model.onnx", providers=["CPUExecutionProvider"])
    feed = {each.name: load(f"{case}/test_data_set_0/input_{n}.pb") for n, each in enumerate(session.get_inputs())}
    [actual] = session.run(None, feed)
    np.testing.assert_allclose(actual, load(f"{case}/test_data_set_0/output_0.pb"), rtol=1e-3, atol=1e-7)
"""
BACKEND_TEST = """
import os, sys, unittest, onnx.backend.test.runner as runner, onnxruntime.backend
from onnx.backend.test.case.test_case import TestCase
cases = [TestCase(*2 * [os.path.basename(c)], None, c, None, None, "node", 1e-3, 1e-7) for c in sys.argv[1:]]
runner.load_model_tests = lambda kind: cases if kind == "node" else []
result = unittest.TestResult()
runner.Runner(onnxruntime.backend).test_suite.run(result)
assert result.wasSuccessful() and result.testsRun - len(result.skipped) == len(cases), result.errors[:1]
"""


def write_case(folder: Path, rng: np.random.Generator) -> None:
    operator, size = rng.choice(list(OPERATORS)), int(rng.integers(2, 12))
    a, b = rng.random((2, size, size), dtype=np.float32)
    values = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [size, size]) for name in "aby"]
    graph = helper.make_graph([helper.make_node(operator, ["a", "b"], ["y"])], folder.name, values[:2], values[2:])
    (folder / "test_data_set_0").mkdir(parents=True)
    onnx.save(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), folder / "model.onnx"
    )
    for name, array in {"input_0": a, "input_1": b, "output_0": OPERATORS[operator](a, b)}.items():
        onnx.save_tensor(numpy_helper.from_array(array), folder / f"test_data_set_0/{name}.pb")


def python(*arguments: object, home: Path | None = None) -> str:
    variables = {**os.environ, "ORT_DISABLE_TELEMETRY": "1", "ALLCLOSE_HOME": str(home or "")}
    return subprocess.check_output([sys.executable, *map(str, arguments)], env=variables, text=True)


def seconds(*arguments: object, home: Path | None = None) -> float:
    started = time.perf_counter()
    python(*arguments, home=home)
    return time.perf_counter() - started


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    allclose = ("-m", "tracker.cli")
    with TemporaryDirectory() as scratch:
        root, rng = Path(scratch), np.random.default_rng(0)
        cases = [root / f"test_{number}" for number in range(options.cases)]
        for case in cases:
            write_case(case, rng)
        head = Repository(root / "repository").commit()
        python(*allclose, "project", "add", "p", "--git", root / "repository", home=root / "empty")
        python(*allclose, "case", "add", "p", "--issue", 1, "--onnx", *cases, home=root / "empty")

        shutil.copytree(root / "empty", root / "open")
        python(*allclose, "env", "set", "p", "local", "--sandbox", "none", home=root / "open")

        bare, ours, unconfined = [], [], []
        for number in range(options.rounds):
            bare.append(seconds("-c", BARE_LOOP, *cases))
            for start, taken in (("open", unconfined), ("empty", ours)):
                home = shutil.copytree(root / start, root / f"{start}{number}")  # so that the runner has nothing cached
                taken.append(seconds(*allclose, "verify", "p", "--revision", head, home=home))
        [issue] = json.loads(python(*allclose, "status", "p", "--json", home=home))["issues"]
        assert [run["outcome"] for case in issue["cases"] for run in case["runs"]] == len(cases) * ["pass"]
        fresh = statistics.mean(seconds("-c", BARE_LOOP, case) for case in cases[:FRESH_SAMPLE])
        times = {
            "Bare loop": statistics.median(bare),
            "allclose verify --revision": statistics.median(ours),
            "The same with --sandbox none": statistics.median(unconfined),
            "onnx's BackendTest": seconds("-c", BACKEND_TEST, *cases),
            f"A fresh process for each (from {FRESH_SAMPLE})": fresh * len(cases),
        }
    for label, taken in times.items():
        print(f"{label:<40} {taken:7.2f} s {taken / times['Bare loop']:7.2f} times")
    print(f"Confined, it takes {statistics.median(ours) / statistics.median(unconfined):.2f} times as long.")
    return statistics.median(ours) > TARGET * statistics.median(bare)


if __name__ == "__main__":
    sys.exit(main())
