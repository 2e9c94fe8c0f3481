import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from onnx import helper

from tests.cli.diff.support import WIDTH, badly_folded, diff, network, save
from tests.conftest import CommandLine
from tests.workers.builds.test_pypi_builds import publish  # noqa: F401
from tests.workers.execution.test_onnx_cases import MOODY_BACKEND
from tracker.cli.diff import comparison
from workers.protocol import Confinement

GIVEN = ("--against", "good.onnx", "--inputs", "inputs.npz")
WRONG = "/block.1/act"


def moody(order):
    """The arguments for a backend that negates, unless the order tells it to crash (1) or hang (2)."""
    Path("modules").mkdir()
    Path("modules/moody.py").write_text(MOODY_BACKEND)
    np.save("x.npy", np.float32([order]))
    model = save("neg.onnx", [helper.make_node("Neg", ["x"], ["y"], "negate")], {"x": [1]}, {"y": [1]})
    return model, "--inputs", "x.npy", "--set", f"PYTHONPATH={Path('modules').absolute()}"


def commands(output):
    return [shlex.split(line)[1:] for line in output.splitlines() if line.startswith("  allclose ")]


def test_a_fault_fails_and_its_node_is_named():
    ended = diff(network("bad.onnx", wrong=WRONG), *GIVEN, "--json")
    answer = ended.json
    assert (answer["outcome"], answer["first_bad"]) == ("mismatch", {"node": WRONG, "op_type": "Softsign"})
    assert [layer["node"] for layer in answer["layers"] if layer["bad"]] == [WRONG]
    assert 0.9 < answer["cosine"] < 1 and 0 < answer["snr_db"] < 30
    assert (answer["total"], answer["actual_shape"], answer["report"]) == (8 * WIDTH, [8, WIDTH], "bad-diff.html")
    assert "Running bad.onnx on onnxruntime" in ended.errors and "\x1b" not in ended.errors


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["good.onnx"], "say what to compare with"),
        (["good.onnx", "--against", "best"], "Cannot compare with 'best'"),
        (["lost.onnx", *GIVEN], "lost.onnx"),
        (["good.onnx", "--against", "lost.onnx"], "lost.onnx"),
        (["inputs.npz", *GIVEN], "inputs.npz is a zip archive"),
        ([".", *GIVEN], "Cannot read model.onnx"),
        (["good.onnx", "--against", "unoptimized", "--inputs", "other.npz"], "has no input named pixels"),
        (["good.onnx", "--against", "unoptimized", "--inputs", "x.npy"], "holds float64, but the input x is float32"),
        (["good.onnx", "--against", "unoptimized", "--shape", "x=2x3"], "has [batch, 32]"),
        (["good.onnx", *GIVEN, "--shape", "batch=2"], "does not go with --inputs"),
        (["good.onnx", *GIVEN, "--mask", "padding"], "the model's inputs are: x"),
        (["good.onnx", *GIVEN, "--tolerance", "z=atol:1"], "the model's outputs are: y"),
        (["good.onnx", *GIVEN, "--secret", "KEY=short"], "at least 6 characters"),
        (["good.onnx", *GIVEN, "--report", "inputs.npz"], "is not one of these reports"),
        (["good.onnx", *GIVEN, "--report", "good.onnx/report.html"], "Cannot write the report"),
        (["good.onnx", *GIVEN, "--reduce", "."], "is not an empty folder"),
        (["good.onnx", *GIVEN, "--reduce", "good.onnx/bug"], "Cannot write to"),
        (["good.onnx", *GIVEN, "--reduce", "bug", "--no-layers"], "leave out --no-layers"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(folder, arguments, cause):
    np.savez("other.npz", pixels=np.zeros((1, WIDTH), np.float32))
    np.save("x.npy", np.zeros((1, WIDTH)))
    before = {path: path.read_bytes() for path in folder.iterdir()}
    ended = diff(*arguments)
    assert cause in ended.refusal and ended.errors.count("\n") == 1
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_machine_that_cannot_confine_says_what_to_do(monkeypatch):
    monkeypatch.setattr(comparison, "kernel_confinement", lambda: Confinement(problem="it is not Linux"))
    refusal = diff("good.onnx", "--against", "unoptimized").refusal
    assert "it is not Linux" in refusal and "--sandbox none" in refusal


@pytest.mark.slow
def test_the_real_command_has_the_keys_of_compare_and_makes_no_home(folder, tmp_path):
    allclose = CommandLine(tmp_path / "home")
    np.save("a.npy", np.ones(2))
    keys = json.loads(allclose("compare", "a.npy", "a.npy", "--json")).keys()
    process = allclose.start("diff", "good.onnx", "--against", "unoptimized", "--json", "--exit-code")
    answer = json.loads(process.communicate()[0])
    assert (process.returncode, answer["outcome"], answer["first_bad"]) == (0, "pass", None)
    assert keys <= answer.keys() and answer["layers"] and answer["inputs"].startswith("random inputs of 1x32")
    assert not allclose.home.exists() and (folder / "good-diff.html").exists()


@pytest.mark.slow
def test_float16_noise_is_rounding_and_the_suggested_limit_still_catches_a_fault():
    ended = diff(network("half.onnx", np.float16), *GIVEN, "--exit-code")
    assert ended.status == 3 and ended.output.startswith("MISMATCH: half.onnx differs from its reference, by rounding")
    assert "None is to blame" in ended.output
    _, *accepting = commands(ended.output)[0]
    assert diff(*accepting, "--no-layers").output.startswith("PASS")
    network("half.onnx", np.float16, wrong=WRONG)
    answer = diff(*accepting, "--json").json
    assert (answer["outcome"], answer["first_bad"]["node"], answer["unmet"]) == ("mismatch", WRONG, ["snr_db"])


@pytest.mark.slow
def test_a_wrong_node_is_named_even_where_the_outputs_pass():
    ended = diff(network("bad.onnx", wrong=WRONG), *GIVEN, "--min-cosine", 0.9)
    assert ended.output.startswith("PASS: bad.onnx agrees with its reference, but a node in it is wrong")
    assert f"First bad  Softsign {WRONG}" in ended.output and "cosine at least 0.9" in ended.output


@pytest.mark.slow
def test_random_numbers_are_no_mismatch_and_hide_no_wrong_node():
    def noisy(path, operator):
        nodes = [helper.make_node("RandomNormalLike", ["x"], ["noise"]), helper.make_node("Add", ["x", "noise"], ["a"])]
        return save(path, [*nodes, helper.make_node(operator, ["a"], ["y"], "last")], {"x": [64]}, {"y": [64]})

    answer = diff(noisy("a.onnx", "Softsign"), "--against", noisy("b.onnx", "Tanh"), "--json").json
    assert (answer["outcome"], answer["cosine"], answer["first_bad"]["node"]) == ("inconclusive", None, "last")
    assert "RandomNormalLike" in answer["reason"]


@pytest.mark.slow
def test_each_output_is_held_to_a_tolerance_that_suits_its_size():
    def scaled(path, large, small):
        nodes = [helper.make_node("Mul", ["x", "k"], ["a"]), helper.make_node("Add", ["a", "large"], ["big"])]
        nodes += [helper.make_node("Mul", ["x", "small"], ["tiny"])]
        constants = {"k": np.float32(1e4), "large": np.float32(large), "small": np.float32(small)}
        return save(path, nodes, {"x": [3]}, {"big": [3], "tiny": [3]}, constants)

    np.save("x.npy", np.float32([0, 1, 2]))
    ended = diff(scaled("a.onnx", 0.01, 1.1e-4), "--against", scaled("b.onnx", 0, 1e-4), "--inputs", "x.npy")
    assert "big: within rtol" in ended.output and "tiny: 2 of 3 elements are beyond" in ended.output
    assert commands(ended.output)[-1][-2:] == ["--tolerance", "big=atol:0.3"]


@pytest.mark.slow
def test_the_reduced_folder_fails_by_itself_and_can_be_tracked(allclose, repository):
    setting = "session.intra_op.allow_spinning=0"
    options = ("--option", "graph_optimization_level=all", "--option", setting)
    answer = diff(badly_folded("conv.onnx"), "--against", "unoptimized", *options, "--reduce", "new/bug", "--json").json
    assert (answer["diagnosis"], answer["reduced"]["operators"]) == ("optimizer", ["Conv", "Mul"])
    script = subprocess.run([sys.executable, "-I", "new/bug/repro.py"], capture_output=True, text=True)
    assert script.returncode == 1 and "Not equal to tolerance" in script.stderr
    healed = Path("new/bug/healed.py")
    healed.write_text(Path("new/bug/repro.py").read_text().replace("ORT_ENABLE_ALL", "ORT_DISABLE_ALL"))
    assert "as expected" in subprocess.check_output([sys.executable, "-I", healed], text=True)
    again = diff("new/bug", "--against", "unoptimized", "--no-layers", "--report", "", "--json").json
    assert (again["outcome"], again["inputs"], again["report"]) == ("mismatch", "the first data set in new/bug", None)
    assert again["atol"] == json.loads(Path("new/bug/data.json").read_text())["atol"]
    repository.commit()
    allclose("project", "add", "models", "--git", repository.path)
    allclose("case", "add", "models", "--issue", 1, "--onnx", "new/bug")
    assert "1 mismatch" in allclose("verify", "models", "--revision", "main")


@pytest.mark.slow
def test_a_crash_is_a_verdict_with_its_node():
    answer = diff(*moody(1), "--backend", "moody", "--against", "backend:onnxruntime", "--json").json
    assert (answer["outcome"], answer["first_bad"]["node"], answer["cosine"]) == ("crash", "negate", None)
    assert "SIGABRT" in answer["reason"] and "SIGABRT" in Path(answer["report"]).read_text()


@pytest.mark.slow
def test_what_prevents_a_verdict_is_named(folder):
    assert "The reference (moody on CPU) cannot run neg.onnx" in diff(*moody(1), "--against", "backend:moody").refusal
    assert "with --python" in diff("good.onnx", "--backend", "absent", "--against", "backend:onnxruntime").refusal
    assert "Both sides would run good.onnx" in diff("good.onnx", "--against", "backend:onnxruntime").refusal
    empty = diff("good.onnx", "--against", "unoptimized", "--shape", "batch=0")
    assert "every output is empty" in empty.refusal
    assert not list(folder.glob("*.html"))


@pytest.mark.slow
def test_a_revision_takes_the_place_of_the_installed_runtime(publish):  # noqa: F811
    publish("onnxruntime", "0.1", "raise RuntimeError('this is the old release')")
    assert "this is the old release" in diff("good.onnx", "--revision", "0.1", "--against", "unoptimized").refusal


@pytest.mark.slow
def test_the_verdict_stands_when_the_study_breaks_off(monkeypatch):
    def study(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(comparison, "study", study)
    answer = diff(network("bad.onnx", wrong=WRONG), *GIVEN, "--reduce", "bug", "--json").json
    assert (answer["outcome"], answer["first_bad"], answer["reduced"]) == ("mismatch", None, None)
    assert "No space left on device" in answer["obstacle"] and not Path("bug").exists()


@pytest.mark.slow
def test_an_interruption_leaves_no_process_and_no_file(folder, tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    allclose = CommandLine(tmp_path / "home")
    allclose.variables["TMPDIR"] = str(temporary)
    arguments = (*moody(2), "--backend", "moody", "--against", "backend:onnxruntime", "--reduce", "bug")
    before = set(folder.iterdir())
    process = allclose.start("diff", *arguments)
    next(line for line in process.stderr if line.startswith("Running neg.onnx on moody"))
    time.sleep(0.2)
    children = psutil.Process(process.pid).children(recursive=True)
    os.kill(process.pid, signal.SIGINT)
    assert (process.communicate(timeout=60), process.returncode) == (("", ""), 130)
    assert children and not psutil.wait_procs(children, timeout=10)[1]
    assert set(folder.iterdir()) == before and not list(temporary.iterdir())
    assert not list((tmp_path / "cache").rglob("*.inputs"))
