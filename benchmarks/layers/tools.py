"""Each tool's commands for one job: compare two models, name the first bad node and, if asked, reduce the model."""

import json
import re
import subprocess
import sys
import time
from typing import NamedTuple

import onnx

# Polygraphy judges every tensor by one tolerance. At its default of 1e-5 it fails nearly all of them in float16.
POLYGRAPHY_TOLERANCES = {"float32": "1e-3", "float16": "2e-2"}


class Answer(NamedTuple):
    blamed: str | None
    nodes: int | None  # of the reduced model
    seconds: float


def allclose(folder, model, reference, inputs, reduce):
    argv = [sys.executable, "-m", "tracker.cli", "diff", model, "--against", reference, "--inputs", inputs, "--json"]
    argv += ["--report", folder / "report.html", *(["--reduce", folder / "reduced"] if reduce else [])]
    started = time.perf_counter()
    done = subprocess.run(argv, capture_output=True, text=True)
    seconds = time.perf_counter() - started
    if not done.stdout:
        raise SystemExit(done.stderr)
    first_bad = json.loads(done.stdout)["first_bad"]
    return Answer(first_bad and first_bad["node"], _size(folder / "reduced/model.onnx"), seconds)


def polygraphy(program, precision, folder, model, reference, inputs, reduce):
    """The steps of its guide to `debug reduce`. `inputs` is in its own JSON format."""

    def run(*arguments):
        return subprocess.run([program, *arguments], cwd=folder, capture_output=True, text=True).stdout

    every_tensor = ("--onnxrt", "--onnx-outputs", "mark", "all", "--load-inputs", inputs)
    tolerance = POLYGRAPHY_TOLERANCES[precision]
    against = ("--load-outputs", "golden.json", "--rtol", tolerance, "--atol", tolerance)
    started = time.perf_counter()
    run("run", reference, *every_tensor, "--save-outputs", "golden.json")
    log = run("run", model, *every_tensor, *against, "--fail-fast")
    if not re.search("PASSED|FAILED", log):
        raise SystemExit(log)
    failed = re.search(r"FAILED \| Output: ['`](.*?)['`]", log)
    if reduce:
        run("data", "to-input", inputs, "golden.json", "-o", "fed.json")
        check = (program, "run", "polygraphy_debug.onnx", "--onnxrt", "--load-inputs", "fed.json", *against)
        run("debug", "reduce", model, "-o", "reduced.onnx", "--load-inputs", "fed.json", "--check", *check)
    seconds = time.perf_counter() - started
    makers = {output: node.name for node in onnx.load(model).graph.node for output in node.output}
    return Answer(failed and makers[failed[1]], _size(folder / "reduced.onnx"), seconds)


def save_for_polygraphy(program, arrays, path):
    code = "import sys, numpy, polygraphy.json as j; j.save_json([dict(numpy.load(sys.argv[1]))], sys.argv[2])"
    subprocess.run([program.with_name("python"), "-c", code, arrays, path], check=True, capture_output=True)


def _size(model):
    return len(onnx.load(model, load_external_data=False).graph.node) if model.exists() else None
