import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.experiments.models import make_model, save
from tests.web.world import Visitor, World
from tests.workers.support import floats, zipped
from tracker.actions.reproducers import from_onnx
from tracker.errors import UserError
from tracker.web.links import link
from workers.bundles.files import source_files
from workers.experiments import completion
from workers.experiments.completion_program import make_bundle
from workers.experiments.seeding import CannotCompleteError

FLOAT = onnx.TensorProto.FLOAT


def unary(operator, shape=("batch", 4)):
    return make_model([helper.make_node(operator, ["x"], ["y"])], {"x": (FLOAT, shape)}, {"y": (FLOAT, shape)})


def tensors(content):
    files = source_files(content)
    names = ("test_data_set_0/input_0.pb", "test_data_set_0/output_0.pb")
    return [numpy_helper.to_array(onnx.TensorProto.FromString(files.read(name))) for name in names]


def test_a_bare_model_gets_the_same_inputs_each_time_and_ones_that_suit_it(db, tmp_path):
    onnx.save(unary("Log"), tmp_path / "log.onnx")
    (tmp_path / "output_0.pb").write_text("of some other model")
    case = World().case()
    with (tmp_path / "log.onnx").open("rb") as file:
        Visitor("triager").does(link("case-add", case.issue), name="log", file=file)
    case = case.issue.cases.get(name="log")
    content, origin = bytes(case.reproducer.blob.content), case.reproducer.origin
    x, y = tensors(content)
    assert x.shape == (3, 4) and np.isfinite(y).all() and np.array_equal(y, np.log(x))
    assert origin.endswith(f"onnx {onnx.__version__}, from random inputs with seed 0 and free dimensions of 3")
    assert (case.rtol, case.atol, case.approved) == (1e-3, 3e-5, False)
    assert make_bundle(source_files(tmp_path / "log.onnx"))[0].content == content


def test_given_inputs_and_tolerances_are_kept(tmp_path):
    folder = save(tmp_path / "case", unary("Neg", [2]), [floats(1, -2)], [])
    (folder / "data.json").write_text('{"atol": 0}')
    bundle, origin = make_bundle(source_files(folder / "model.onnx"))
    assert tensors(bundle.content)[1].tolist() == [-1, 2]
    assert bundle.atol == 0 and origin.endswith("from the given inputs")


@pytest.mark.parametrize("name", ["expected.npy", "output_0.pb", "test_data_set_0/output_1.pb"])
def test_expected_outputs_in_the_wrong_place_are_never_replaced(name):
    with pytest.raises(UserError, match="is not a usable ONNX case"):
        from_onnx(zipped({"model.onnx": unary("Neg").SerializeToString(), name: b""}))


REFUSED = {
    "other numbers on every backend": unary("RandomNormalLike"),
    "reference cannot run it": unary("Unheard"),
    "with a declared shape": unary("Neg", None),
    "more than 256 MiB": unary("Neg", [10**6, 10**6]),
}


@pytest.mark.parametrize("problem", REFUSED)
def test_a_model_that_can_have_no_reference_result_is_refused(problem):
    with pytest.raises(CannotCompleteError, match=problem):
        make_bundle(source_files(REFUSED[problem].SerializeToString()))


@pytest.mark.parametrize(("bound", "words"), [("SECONDS", "0.001 seconds"), ("MEMORY_GB", "0.001 GB")])
def test_the_reference_is_stopped_at_its_bounds(monkeypatch, bound, words):
    monkeypatch.setattr(completion, bound, 0.001)
    with pytest.raises(UserError, match=f"has no expected outputs, and none can be made: .* more than {words}"):
        from_onnx(unary("Neg").SerializeToString())
