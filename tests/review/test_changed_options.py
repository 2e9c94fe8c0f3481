import numpy as np
import onnx
import pytest
from onnx import helper

from tests.investigations.experiments.models import make_model, save
from tests.support import GOOD, reasons
from tracker.issues import reproducers
from tracker.issues.cases import CaseOptions, add_cases
from tracker.issues.projects import update_environment


@pytest.mark.slow
def test_switching_off_the_optimiser_is_no_fix(repository, track, tmp_path):
    """ONNX Runtime folds the factor into the weights, which overflows them."""
    image = (onnx.TensorProto.FLOAT, [1, 1, 2, 2])
    nodes = [helper.make_node("Conv", ["x", "w"], ["c"]), helper.make_node("Mul", ["c", "k"], ["y"])]
    constants = {"w": np.full((1, 1, 1, 1), 1e30, np.float32), "k": np.full((1, 1, 1), 1e10, np.float32)}
    model, x = make_model(nodes, {"x": image}, {"y": image}, constants), np.full(image[1], 1e-30, np.float32)
    folder = save(tmp_path / "folded", model, [x], [np.full_like(x, 1e10)])
    repository.commit(GOOD)
    tracked = track()
    add_cases(tracked.project, 1, {"folded": reproducers.from_onnx(folder)}, CaseOptions(), "tests")
    assert reasons(tracked.verify()) == ["failing"]

    update_environment(tracked.project.environments.get(), options={"graph_optimization_level": "ORT_DISABLE_ALL"})
    repository.commit(GOOD)
    assert reasons(tracked.verify()) == ["control_passed"]
