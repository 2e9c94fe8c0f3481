import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.investigations.experiments.models import make_model
from tests.workers.execution.test_onnx_cases import MOODY_BACKEND
from tests.workers.support import floats, wait_until
from workers.experiments.local import open_sides
from workers.harness.exchange import read_values, write_values
from workers.harness.inputs import to_arrays
from workers.protocol import Against, Environment
from workers.shared.errors import CancelledError, InconclusiveError
from workers.shared.sides import RunError

FLOATS = (onnx.TensorProto.FLOAT, None)
NUMBERS = sorted(set(helper.get_all_tensor_dtypes()) - {onnx.TensorProto.STRING})


def unary(path, operator="Neg"):
    onnx.save(make_model([helper.make_node(operator, ["x"], ["y"])], {"x": FLOATS}, {"y": FLOATS}), path)
    return path


@pytest.fixture
def sides(tmp_path):
    """`module` is the text of a backend named `own`."""

    def make(against, model=None, other=None, module="", timeout=60, **settings):
        if module:
            (tmp_path / "modules").mkdir(exist_ok=True)
            (tmp_path / "modules/own.py").write_text(module)
            settings |= {"backend": "own", "variables": {"PYTHONPATH": str(tmp_path / "modules")}}
        environment = Environment(**{"name": "local", "backend": "onnxruntime"} | settings)
        model = model or unary(tmp_path / "model.onnx")
        return open_sides(environment, against, model, other, tmp_path / "home", timeout=timeout)

    return make


@pytest.mark.parametrize("element_type", NUMBERS, ids=onnx.TensorProto.DataType.Name)
def test_every_element_type_travels_as_onnx_stores_it(tmp_path, element_type):
    whole = np.arange(6).reshape(2, 3).T.clip(0, 1).astype(np.float32)
    array = whole.astype(helper.tensor_dtype_to_np_dtype(element_type))
    values = {"strided": array, "odd": array[:, 0], "scalar": array[1, 1:].reshape(()), "empty": array[:0]}
    write_values(tmp_path / "file", values)
    tensors = read_values(tmp_path / "file")
    for name, back in to_arrays(tensors).items():
        assert bytes(tensors[name].raw) == numpy_helper.from_array(values[name]).raw_data
        assert (back.dtype, back.shape, back.tobytes()) == (array.dtype, values[name].shape, values[name].tobytes())


def test_strings_sequences_and_optionals_travel_and_a_cut_file_is_noticed(tmp_path):
    write_values(tmp_path / "file", {"words": np.array([["größe", ""]]), "none": None, "list": [floats(1), floats(2)]})
    back = to_arrays(read_values(tmp_path / "file"))
    assert (back["words"].tolist(), back["none"], back["list"]) == ([["größe", ""]], None, [1, 2])
    os.truncate(tmp_path / "file", (tmp_path / "file").stat().st_size - 1)
    with pytest.raises(EOFError):
        read_values(tmp_path / "file")


def test_options_stay_with_the_subject_and_only_the_models_files_are_seen(sides, tmp_path):
    """Folding the factor into the weights overflows them."""
    nodes = [helper.make_node("Conv", ["x", "w"], ["c"]), helper.make_node("Mul", ["c", "k"], ["y"])]
    constants = {"w": np.full((1, 1, 1, 1), 1e30, np.float32), "k": np.full((1, 1, 1), 1e10, np.float32)}
    model = make_model(nodes, {"x": FLOATS}, {"y": FLOATS}, constants)
    onnx.save(model, tmp_path / "folded.onnx", save_as_external_data=True, size_threshold=0, location="weights")
    inputs, options = {"x": np.full((1, 1, 1, 1), 1e-30, np.float32)}, {"intra_op_num_threads": "1"}
    with sides(Against(kind="unoptimized"), tmp_path / "folded.onnx", options=options) as (subject, plain, scratch):
        assert np.isinf(subject.evaluate(subject.model, inputs)["y"])
        assert subject.evaluate(subject.model, inputs, optimize=False)["y"] == pytest.approx(1e10)
        assert plain.evaluate(plain.model, inputs)["y"] == pytest.approx(1e10)
        assert plain.evaluate(unary(scratch / "other.onnx"), {"x": floats(2)})["y"] == -2
        with pytest.raises(RunError):
            plain.evaluate(unary(tmp_path / "neighbour.onnx"), {"x": floats(2)})
    version = subject.versions["onnxruntime"]
    assert subject.description == f"onnxruntime {version} on cpu with intra_op_num_threads=1"
    assert plain.description == f"onnxruntime {version} on cpu with optimisations off"
    assert not scratch.exists()


@pytest.mark.slow
def test_a_side_outlives_crashes_and_time_outs(sides):
    with sides(Against(kind="backend", name="onnxruntime"), module=MOODY_BACKEND, timeout=1) as (subject, other, _):
        for order, outcome in ((1, "crash"), (2, "timeout"), (4, "error"), (5, "shape")):
            with pytest.raises(RunError) as raised:
                subject.evaluate(subject.model, {"x": floats(order)})
            assert raised.value.outcome == outcome
            assert subject.evaluate(subject.model, {"x": floats(3)})["y"] == -3  # which poisons the worker
        assert other.evaluate(other.model, {"x": floats(1)})["y"] == -1


@pytest.mark.slow
def test_ctrl_c_ends_a_run_in_another_thread(sides):
    with sides(Against(kind="backend", name="onnxruntime"), module=MOODY_BACKEND) as (subject, _, scratch):
        with pytest.raises(KeyboardInterrupt), ThreadPoolExecutor() as threads:
            sleeping = threads.submit(subject.evaluate, subject.model, {"x": floats(2)})
            wait_until(lambda: any(scratch.glob("*.inputs")))
            signal.raise_signal(signal.SIGINT)
        assert isinstance(sleeping.exception(), CancelledError)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.slow
def test_narrow_types_come_back_from_onnx_runtime_and_from_the_evaluator(sides, tmp_path):
    node = helper.make_node("Cast", ["x"], ["y"], to=onnx.TensorProto.BFLOAT16)
    onnx.save(make_model([node], {"x": FLOATS}, {"y": (onnx.TensorProto.BFLOAT16, None)}), tmp_path / "cast.onnx")
    with sides(Against(), tmp_path / "cast.onnx") as (*both, _):
        for side in both:
            y = side.evaluate(side.model, {"x": floats(1.5, -3)})["y"]
            assert (y.dtype, y.tolist()) == (ml_dtypes.bfloat16, [1.5, -3])
    assert both[1].description == f"the reference evaluator of onnx {onnx.__version__}"


@pytest.mark.slow
def test_a_backend_that_the_chosen_interpreter_lacks_comes_from_our_own(sides, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (site := next((tmp_path / "venv").glob("lib/*/site-packages"))).mkdir(exist_ok=True)
    for package in os.scandir(os.path.dirname(np.__path__[0])):  # noqa: PTH120
        if (
            package.name.startswith(("numpy", "onnx", "ml_dtypes", "google", "typing_ext"))
            and "runtime" not in package.name
        ):
            subprocess.run(["cp", "-rs", package.path, site], check=True)
    settings = {"python": str(tmp_path / "venv/bin/python"), "allowed_paths": [f"{sys.prefix}:ro"]}
    with sides(Against(kind="backend", name="onnxruntime"), module=MOODY_BACKEND, **settings) as (_, other, _):
        assert other.evaluate(other.model, {"x": floats(1)})["y"] == -1
    with pytest.raises(InconclusiveError, match="No module named 'onnxruntime'"), sides(Against(), **settings):
        pass


@pytest.mark.slow
@pytest.mark.parametrize(
    ("against", "words"),
    [
        (Against(kind="unoptimized"), "The own backend cannot turn its optimisations off"),
        (Against(kind="backend", name="absent"), "No module named 'absent'. The built-in backends are"),
        (Against(kind="backend", name="onnxruntime", device="rocm"), "no provider for rocm"),
        (Against(kind="revision", name="1.0"), "no known package on PyPI"),
    ],
)
def test_a_reference_that_cannot_be_had_says_why(sides, against, words):
    with pytest.raises(InconclusiveError, match=words), sides(against, module=MOODY_BACKEND):
        pass
