from functools import partial

import numpy as np
import onnx
import pytest

from tests.workers.layers.support import Builder, Trial, cnn, floats, in_float16, run, with_node, with_weight
from workers.layers import storage
from workers.layers.search import first_diverging, shrink


def swapping_fusion(minds_exposure):
    """A runtime that fuses Abs and Sub, and swaps the operands."""

    def rewrite(model, optimize):
        exposed = {value.name for value in model.graph.output if minds_exposure}
        inner = {node.output[0] for node in model.graph.node if node.op_type == "Abs"} - exposed
        for node in model.graph.node:
            if optimize and node.op_type == "Sub" and node.input[0] in inner:
                node.input[:] = node.input[::-1]
        return model

    return rewrite


def deep():
    b, x = Builder(x=floats(8, 16)), "x"
    for block in range(8):
        if block == 2:
            held = b.Abs(x, name="abs")
        if block == 5:
            x = b.Sub(held, x, name="sub")
        x = b.Add(b.Tanh(b.dense(x, 16, 16, f"dense{block}")), x)
    return b.model(x)


@pytest.mark.parametrize(("minds_exposure", "is_half"), [(True, False), (False, False), (True, True)])
def test_a_wrong_fusion_is_found_though_no_layer_fails_alone(tmp_path, minds_exposure, is_half):
    model, inputs = deep()
    subject, reference = (in_float16(model), model) if is_half else (model, None)
    trial = Trial(tmp_path, subject, inputs, reference, swapping_fusion(minds_exposure))
    assert (trial.blamed, trial.findings.rounding, trial.reduced()) == ("sub", False, ["abs", "sub"])
    assert "only together with abs" in trial.findings.first_bad.note
    assert trial.findings.optimizer is not is_half  # float16 fails these tolerances anyway
    assert trial.outcome_of(tmp_path / "reduced/model.onnx") == "pass"


def test_a_wrong_fusion_in_the_reference_is_not_called_rounding(tmp_path):
    findings = Trial(tmp_path, *deep(), other_runtime=partial(run, rewrite=swapping_fusion(True))).findings
    assert (findings.first_bad, findings.rounding) == (None, False)
    assert findings.obstacle.startswith("the reference gives other outputs")


def test_a_failure_that_needs_the_original_model_is_not_called_rounding(tmp_path):
    def rewrite(model, _):
        return with_node(model, "skip", "Sub") if model.graph.name == "model" else model

    findings = Trial(tmp_path, *cnn(), rewrite=rewrite).findings
    assert (findings.first_bad, findings.rounding) == (None, False)
    assert "goes away" in findings.obstacle


def test_an_exception_is_reduced_to_the_node_that_raises_it(tmp_path):
    def rewrite(model, _):
        if any(node.op_type == "MaxPool" for node in model.graph.node):
            raise ValueError(f"no pooling among {len(model.graph.node)} nodes")
        return model

    trial = Trial(tmp_path, *cnn(), rewrite=rewrite)
    assert (trial.findings.first_diverging.name, trial.reduced()) == ("pool", ["pool"])
    assert trial.outcome_of(tmp_path / "reduced/model.onnx") == "pass"


def test_a_tensor_that_cannot_be_exposed_does_not_stop_the_study(tmp_path):
    def rewrite(model, _):
        if "relu_out" in {value.name for value in model.graph.output}:
            raise ValueError("no such output")
        return model

    model, inputs = cnn()
    assert Trial(tmp_path, with_node(model, "leaky", alpha=0.2), inputs, model, rewrite).blamed == "leaky"
    findings = Trial(tmp_path, model, inputs, rewrite=rewrite).findings
    assert (findings.rounding, findings.obstacle) == (False, "some layers do not run alone (no such output)")


def test_a_reference_that_cannot_run_is_an_obstacle(tmp_path):
    model, inputs = cnn()
    findings = Trial(tmp_path, model, inputs, with_node(model, "leaky", "NoSuchOperator")).findings
    assert findings.obstacle.startswith("the reference cannot run the model (")
    assert "NoSuchOperator" in findings.obstacle


def test_a_model_with_external_data_is_studied_in_stretches_with_its_tensors_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "MEMORY", 40_000)
    monkeypatch.setattr("workers.layers.reduction.MOST_INLINE", 0)
    exposed = []

    def count(model, _):
        exposed.append(len(model.graph.output))
        return model

    model, inputs = cnn()
    faulty = with_weight(model, "down", 1, np.flip)
    trial = Trial(tmp_path, faulty, inputs, model, count, save_as_external_data=True)
    assert [trial.blamed] == trial.reduced() == ["down"]
    assert max(exposed) <= len(model.graph.node) / 2
    reduced = onnx.load(tmp_path / "reduced/model.onnx", load_external_data=False)
    assert reduced.graph.initializer[0].external_data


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
