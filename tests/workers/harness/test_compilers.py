"""Real compilers. Each runs if our Python imports it, or if a variable such as TVM_PYTHON names one that does."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tests.workers.support import floats, write_case, write_data_set
from workers.bundles import pack_case
from workers.harness.backends import find_backend
from workers.protocol import Source

EXAMPLES = Path(__file__).parents[3] / "examples"

BFLOAT16, E4M3FNUZ, E5M2 = NARROW_FLOATS = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2
# `absent` is a device that the backend knows and the test's machine lacks. `takes` are the narrow floats that it runs.
COMPILERS = {
    "migraphx": {"device": "ref", "absent": "gpu", "takes": (BFLOAT16, E4M3FNUZ)},
    "openvino": {"device": "cpu", "absent": "gpu.7", "takes": (BFLOAT16, E5M2)},
    "tvm": {"device": "llvm", "absent": "rocm", "takes": NARROW_FLOATS},
}


def environment_for(backend):
    python = os.environ.get(f"{backend.upper()}_PYTHON", "")
    if not (python or importlib.util.find_spec(backend)):
        pytest.skip(f"needs {backend}")
    return {"backend": backend, "python": python, "device": COMPILERS[backend]["device"]}


@pytest.fixture(params=[pytest.param(name, marks=pytest.mark.slow) for name in COMPILERS])
def compiler(request):
    return environment_for(request.param)


def onnx_job(bench, folder):
    bundle = pack_case(folder)
    return bench.model_job(bundle, rtol=bundle.rtol, atol=bundle.atol)


def test_a_compiler_gives_each_outcome(bench, compiler, tmp_path):
    square = floats(1, 2, 3, 4).reshape(2, 2)
    cases = {
        "order": ("Sub", [floats(5, 7), floats(1, 2)], [floats(4, 5)], {}),
        "initializer": ("Sub", [floats(1, 2)], [floats(4, 5)], {"initializers": {"c": floats(5, 7)}}),
        "strides": ("Transpose", [square], [square.T], {}),
        "scalar": ("Neg", [np.array(2, np.float32)], [np.array(-2, np.float32)], {}),
        "bools": ("Less", [floats(1, 3), floats(2, 2)], [np.array([True, False])], {}),
        "two_outputs": ("Split", [floats(1, 2)], [floats(1), floats(2)], {"opset": 11}),
        "a_shape": ("Shape", [square], [np.array([2, 2])], {}),
        "wrong": ("Neg", [floats(1, 2)], [floats(-1, -2.5)], {}),
        "unknown": ("NoSuchOperator", [floats(1)], [floats(1)], {}),
        "invalid": ("MatMul", [square, floats(1, 2, 3).reshape(3, 1)], [square], {}),
    }
    folders = [write_case(tmp_path / name, *case, **options) for name, (*case, options) in cases.items()]
    write_data_set(folders[0] / "test_data_set_1", [floats(1, 2, 3), floats(3, 2, 1)], [floats(-2, 0, 2)])
    results = dict(zip(cases, bench.run(*[onnx_job(bench, folder) for folder in folders], **compiler), strict=True))
    failed = {name: result.outcome for name, result in results.items() if result.outcome != "pass"}
    reasons = {name: results[name].reason for name in failed}
    assert failed == {"wrong": "mismatch", "unknown": "unsupported", "invalid": "error"}, reasons
    assert (results["wrong"].figures.mismatched, results["wrong"].figures.max_abs_diff) == (1, 0.5)
    assert compiler["backend"] in results["order"].fingerprint


def test_a_compiler_takes_and_gives_the_narrow_floats_that_it_has(bench, compiler, tmp_path):
    values = floats(1, -2, 0.5, 3, 0.25, -6).reshape(2, 3)
    cases = {}
    for kind in NARROW_FLOATS:
        narrow, name = values.astype(kind), kind.__name__
        cases[f"{name} strides"] = ("Transpose", [narrow], [narrow.T.copy()])
        cases[f"{name} scalar"] = ("Identity", [np.array(3, kind)], [np.array(3, kind)])
        cases[f"{name} wrong"] = ("Identity", [narrow], [abs(narrow)])
    folders = [write_case(tmp_path / name, *case) for name, case in cases.items()]
    results = bench.run(*[onnx_job(bench, folder) for folder in folders], **compiler)
    for kind, *three in zip(NARROW_FLOATS, results[0::3], results[1::3], results[2::3], strict=True):
        is_taken = kind in COMPILERS[compiler["backend"]]["takes"]
        expected = ["pass", "pass", "mismatch"] if is_taken else ["unsupported"] * 3
        assert [each.outcome for each in three] == expected, [each.reason for each in three]
        assert not is_taken or (three[2].figures.mismatched, three[2].figures.max_abs_diff) == (2, 12)


def test_a_compiler_gets_every_finite_bfloat16_unchanged(bench, compiler, tmp_path):
    if BFLOAT16 not in COMPILERS[compiler["backend"]]["takes"]:
        pytest.skip("it has no bfloat16")
    every = np.arange(0x7F80, dtype=np.uint16).view(ml_dtypes.bfloat16)
    [result] = bench.run(onnx_job(bench, write_case(tmp_path / "case", "Identity", [every], [every])), **compiler)
    assert (result.outcome, result.figures.max_abs_diff) == ("pass", 0)


def test_a_compiler_without_its_gpu_gives_no_evidence(bench, compiler, tmp_path):
    job = onnx_job(bench, write_case(tmp_path / "case", "Neg", [floats(1)], [floats(-1)]))
    device = COMPILERS[compiler["backend"]]["absent"]
    [result] = bench.run(job, **compiler | {"device": device}, variables={"ROCR_VISIBLE_DEVICES": ""})
    assert result.outcome == "inconclusive"


def test_a_compiler_refuses_an_option_that_it_lacks(bench, compiler, tmp_path):
    job = onnx_job(bench, write_case(tmp_path / "case", "Neg", [floats(1)], [floats(-1)]))
    [result] = bench.run(job, **compiler, options={"half": "true"})
    assert (result.outcome, "half" in result.reason) == ("inconclusive", True)


@pytest.mark.slow
def test_migraphx_computes_in_float16_when_told_to(bench, tmp_path):
    job = onnx_job(bench, write_case(tmp_path / "case", "Add", [floats(2049), floats(-2048)], [floats(1)]))
    results = [bench.run(job, **environment_for("migraphx"), options={"fp16": on})[0] for on in ("off", "on")]
    assert [result.outcome for result in results] == ["pass", "mismatch"]


@pytest.mark.slow
def test_openvino_is_told_float32_unless_an_option_says_otherwise():
    openvino = find_backend("openvino")
    hint = "INFERENCE_PRECISION_HINT"
    assert openvino("openvino", "", {}).core.get_property("CPU", hint).get_type_name() == "f32"
    assert (
        openvino("openvino", "", {"INFERENCE_NUM_THREADS": "1"}).core.get_property("CPU", "INFERENCE_NUM_THREADS") == 1
    )
    with pytest.raises(RuntimeError, match=hint):
        openvino("openvino", "", {hint: "half"})


@pytest.mark.parametrize("backend", ["onnxruntime", "tvm"])
@pytest.mark.slow
def test_the_example_workloads_meet_their_float64_reference(bench, backend, tmp_path):
    environment = environment_for(backend) if backend == "tvm" else {}
    subprocess.run([sys.executable, EXAMPLES / "tvm_workloads.py", tmp_path / "cases"], check=True)
    results = bench.run(*[onnx_job(bench, folder) for folder in (tmp_path / "cases").iterdir()], **environment)
    assert [result.outcome for result in results] == ["pass"] * 7
    assert all(result.outputs[0].rtol == 1e-5 and result.figures.max_abs_diff > 0 for result in results)


@pytest.mark.releases
def test_an_old_tvm_release_gets_the_dependencies_of_its_own_day(bench, tmp_path):
    job = onnx_job(bench, write_case(tmp_path / "case", "Neg", [floats(1)], [floats(-1)]))
    [result] = bench.run(job, backend="tvm", source=Source(kind="pypi", location="apache-tvm", revision="0.25.0"))
    assert (result.outcome, result.fingerprint["tvm"]) == ("pass", "0.25.0")


@pytest.mark.releases
def test_an_openvino_release_comes_without_its_telemetry(bench, tmp_path):
    job = onnx_job(bench, write_case(tmp_path / "case", "Neg", [floats(1)], [floats(-1)]))
    [result] = bench.run(job, backend="openvino", source=Source(kind="pypi", location="openvino", revision="2025.3.0"))
    assert (result.outcome, result.fingerprint["openvino"][:8]) == ("pass", "2025.3.0")
    assert not list(bench.home.glob("cache/*/prefix/lib/*/site-packages/openvino_telemetry*"))
