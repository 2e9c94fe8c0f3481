import numpy as np
import onnx
import pytest
from onnx import helper

from tests.experiments.models import BACKEND_FILES, argmax_case, make_model, save
from tests.workers.support import Bench, Repository
from workers.bundles import pack_onnx
from workers.experiments.reduction import first_diverging, shrink


@pytest.fixture
def bench(tmp_path):
    with Bench(tmp_path / "home", Repository(tmp_path / "repository").commit(BACKEND_FILES)) as bench:
        yield bench


def experiment(bench, folder, **fields):
    return bench.job("onnx", pack_onnx(folder).content, experiment=True, **fields)


def test_every_attribute_that_fits_is_named_unless_the_reference_is_in_doubt(bench, tmp_path):
    one = argmax_case(tmp_path / "one", [[2, 2], [3, 10]])
    two = argmax_case(tmp_path / "two", [[2, 2], [1, 10]])
    disputed = argmax_case(tmp_path / "disputed", [[2, 2], [1, 10]], expected=[0, 0])
    sound = argmax_case(tmp_path / "sound", [[1, 2], [4, 3]])
    results = bench.run(*(experiment(bench, case) for case in (one, two, disputed, sound)), backend="planted")
    named = [[attribute.name for attribute in result.findings.attributes] for result in results[:3]]
    assert named == [["select_last_index"], ["axis", "select_last_index"], []]
    assert results[2].findings.obstacle == "onnx's reference disagrees with the expected outputs"
    assert (results[3].outcome, results[3].findings) == ("pass", None)


def test_onnx_runtime_is_tried_without_its_optimiser(bench, tmp_path):
    """Folding the factor into the weights overflows them, though the result is of ordinary size."""
    image = (onnx.TensorProto.FLOAT, [1, 1, 2, 2])
    nodes = [helper.make_node("Conv", ["x", "w"], ["c"]), helper.make_node("Mul", ["c", "k"], ["y"])]
    constants = {"w": np.full((1, 1, 1, 1), 1e30, np.float32), "k": np.full((1, 1, 1), 1e10, np.float32)}
    model, x = make_model(nodes, {"x": image}, {"y": image}, constants), np.full(image[1], 1e-30, np.float32)
    fused = save(tmp_path / "fused", model, [x], [np.full_like(x, 1e10)])
    wrong = save(tmp_path / "wrong", model, [x], [np.full_like(x, 7)])
    first, second = (result.findings for result in bench.run(experiment(bench, fused), experiment(bench, wrong)))
    assert (first.optimizer, first.first_diverging.operator, first.minimal) == (True, "Mul", None)
    assert (second.optimizer, second.first_diverging) == (False, None)


@pytest.mark.parametrize("culprits", [{0}, {199}, {57, 58}, {3, 140}, {20, 90, 91}])
def test_reduction_keeps_just_the_nodes_that_the_fault_needs(culprits):
    trials = set()

    def fails(kept):
        trials.add(kept)
        return culprits <= set(kept)

    last = first_diverging(200, fails)
    *_, smallest = shrink(last, fails)
    assert (last, set(smallest)) == (max(culprits), culprits)
    assert len(trials) < 80
