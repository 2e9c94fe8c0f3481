"""A model with its tensors as people have them. Sub fails if its two inputs change places."""

import io
import json
import zipfile

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.workers.bundles.test_bundles import move_weights_out
from tests.workers.support import floats, write_case, zipped
from workers.bundles import BundleError, pack_case
from workers.harness.onnx_case import MANIFEST

A, B, DIFFERENCE = floats(5, 6), floats(1, 2), floats(4, 4)


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def npz(*unnamed, **named):
    np.savez_compressed(buffer := io.BytesIO(), *unnamed, **named)
    return buffer.getvalue()


def pb(array, name=""):
    return numpy_helper.from_array(array, name).SerializeToString()


@pytest.fixture
def model(tmp_path):
    return {"sub.onnx": (write_case(tmp_path / "case", "Sub", [A, B], [DIFFERENCE]) / "model.onnx").read_bytes()}


def test_tensors_are_matched_by_name_or_by_number(bench, model):
    layouts = [
        {"input_1.pb": pb(B), "input_0.pb": pb(A), "output_0.pb": pb(DIFFERENCE)},
        {"a.pb": pb(B, "x1"), "b.pb": pb(A, "x0"), "c.pb": pb(DIFFERENCE, "y0")},
        {"x1.npy": npy(B), "x0.npy": npy(A.astype(">f4")), "y0.npy": npy(DIFFERENCE)},
        {"input2.npy": npy(B), "input1.npy": npy(A), "expected.npy": npy(DIFFERENCE.astype(np.float64))},
        {"data.npz": npz(y0=DIFFERENCE, x1=B, x0=A)},
        {"inputs.npz": npz(A, B), "outputs.npz": npz(DIFFERENCE)},
        {
            "test_data_set_0/all.npz": npz(x0=A, x1=B, y0=DIFFERENCE),
            "test_data_set_1/all.npz": npz(x0=B, x1=B, y0=B - B),
        },
    ]
    jobs = [bench.job("onnx", pack_case(model | tensors).content) for tensors in layouts]
    assert [result.outcome for result in bench.run(*jobs)] == ["pass"] * len(layouts)


def test_loose_files_with_external_data_pack_as_the_layout_does_from_anywhere(tmp_path):
    case = write_case(tmp_path / "case", "Sub", [B], [DIFFERENCE], initializers={"w": A})
    move_weights_out(case)
    bundle = pack_case(case)
    for tensor in case.glob("*/*.pb"):
        tensor.rename(case / tensor.name)
    files = {path.name: path.read_bytes() for path in case.iterdir() if path.is_file()}
    (case / "test_data_set_0").rmdir()
    assert [pack_case(source) for source in (files, zipped(files), case, case / "model.onnx")] == [bundle] * 4


def test_inputs_alone_await_a_reference_result(model):
    assert not pack_case(model | {"inputs.npz": npz(A, B)}).finished


@pytest.mark.parametrize(
    ("tensors", "problem"),
    [
        ({"a.npy": npy(A)}, r"name a.npy as in input_0 or output_0, or as the model does \(x0, x1, y0\)"),
        ({"inputs.npz": npz(left=A, right=B)}, "number the inputs"),
        ({"input_0.npy": npy(A), "input_2.npy": npy(B)}, "number the inputs"),
        ({"input_0.pb": pb(A), "output_0.pb": pb(A)}, "has 2 inputs, but came with 1"),
        ({"inputs.npz": npz(A, B), "outputs.npz": npz(A, B)}, "has 1 outputs, but came with 2"),
        (
            {"inputs.npz": npz(A, B.astype(np.float64))},
            "arr_1 of inputs.npz holds float64, but the input x1 is float32",
        ),
        ({"input.npy": npy(np.array([{}]))}, "pickled objects are never loaded"),
        ({"inputs.npz": npz(A, B)[:-30]}, "not a whole file"),
        ({"other.onnx": b""}, "several models"),
    ],
)
def test_what_would_have_to_be_guessed_is_refused(model, tensors, problem):
    with pytest.raises(BundleError, match=problem):
        pack_case(model | tensors)


def fed(inputs, tensors, optional=()):
    """The first element that each input of a model gets."""
    *declared, output = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [2]) for name in [*inputs, "y"])
    defaults = [numpy_helper.from_array(A, name) for name in optional]
    graph = helper.make_graph([helper.make_node("Sum", inputs, ["y"])], "sum", declared, [output], defaults)
    files = {"sum.onnx": helper.make_model(graph).SerializeToString(), "y.npy": npy(A), **tensors}
    bundle = zipfile.ZipFile(io.BytesIO(pack_case(files).content))
    [data_set] = json.loads(bundle.read(MANIFEST))["data_sets"]
    protos = {each["name"]: TensorProto.FromString(bundle.read(each["file"])) for each in data_set["inputs"]}
    return {name: numpy_helper.to_array(proto)[0] for name, proto in protos.items()}


def test_a_digit_in_the_model_s_name_for_a_tensor_is_not_its_place():
    assert fed(["x2", "x1"], {"input_x1.npy": npy(A), "input_x2.npy": npy(B)}) == {"x1": 5, "x2": 1}
    numbered = {"input_0.npy": npy(A), "input_1.npy": npy(B)}
    assert fed(["input_1", "input_2"], numbered) == {"input_1": 5, "input_2": 1}
    assert fed(["1", "0"], numbered) == {"1": 5, "0": 1}


@pytest.mark.parametrize(
    ("inputs", "optional", "tensors"),
    [
        (["x", "w"], ["w"], {"w.npy": npy(A)}),
        (["x2", "x1", "mask"], [], {"x1.npy": npy(A), "x2.npy": npy(B), "input_3.npy": npy(B)}),
        (["a", "b"], [], {"input_0.pb": pb(B, "b"), "input_1.pb": pb(A)}),
    ],
)
def test_a_tensor_named_for_one_input_never_feeds_another(inputs, optional, tensors):
    with pytest.raises(BundleError, match="is named for"):
        fed(inputs, tensors, optional)
