import numpy as np
import pytest

from tests.workers.layers.support import (
    Trial,
    cnn,
    copy,
    fused,
    in_float16,
    node_of,
    quantised,
    renamed,
    transformer,
    with_extra,
    with_node,
    with_weight,
)


def without(model, name):
    model = copy(model)
    dropped = node_of(model, name)
    for node in model.graph.node:
        node.input[:] = [dropped.input[0] if each == dropped.output[0] else each for each in node.input]
    model.graph.node.remove(dropped)
    return model


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("skip", lambda model: with_node(model, "skip", "Mul")),
        ("extra", lambda model: with_extra(model, "norm", "Neg")),
        ("pool", lambda model: without(model, "leaky")),
    ],
)
def test_tensors_are_matched_by_structure_when_all_are_renamed(tmp_path, name, change):
    model, inputs = cnn()
    trial = Trial(tmp_path, renamed(change(in_float16(model))), inputs, model)
    assert [trial.blamed] == trial.reduced() == [name]
    assert trial.outcome_of(tmp_path / "reduced/reference/model.onnx") == "pass"


def test_names_that_are_only_counters_are_not_trusted(tmp_path):
    model, inputs = transformer(layers=1)
    trial = Trial(tmp_path, renamed(with_extra(model, "words", "Identity")), inputs, renamed(model))
    assert max(layer.error for layer in trial.findings.layers) < 1e-5


def test_a_normalisation_that_is_folded_into_a_convolution_is_one_layer(tmp_path):
    model, inputs = cnn()
    folded = renamed(fused(model, tmp_path))
    assert "BatchNormalization" not in {node.op_type for node in folded.graph.node}
    assert Trial(tmp_path, folded, inputs, model).findings.rounding
    assert Trial(tmp_path, with_weight(folded, "conv", 2, lambda bias: bias + 0.1), inputs, model).blamed == "conv"


@pytest.mark.slow
@pytest.mark.parametrize("rename", [copy, renamed])
@pytest.mark.parametrize("operator", ["SkipLayerNormalization", "Gemm"])
def test_fused_nodes_are_layers(tmp_path, rename, operator):
    model, inputs = transformer()
    subject = rename(in_float16(fused(model, tmp_path)))
    assert Trial(tmp_path, subject, inputs, model).findings.rounding
    name = [node.name for node in subject.graph.node if node.op_type == operator][2]
    trial = Trial(tmp_path, with_weight(subject, name, 2, lambda weight: weight * 1.2), inputs, model)
    assert trial.blamed == name
    assert len(trial.reduced()) <= 5


@pytest.mark.slow
@pytest.mark.parametrize("rename", [copy, renamed])
@pytest.mark.parametrize("form", ["dynamic", "QDQ", "QOperator"])
@pytest.mark.parametrize("make", [cnn, transformer])
def test_quantisation_is_rounding(tmp_path, make, form, rename):
    model, inputs = make()
    trial = Trial(tmp_path, rename(quantised(model, inputs, tmp_path, form)), inputs, model)
    is_loud_chain = (make, form) == (transformer, "QOperator")  # the quantised mask drowns the scores
    assert (trial.blamed, trial.findings.rounding) == (None, not is_loud_chain)
    assert any(layer.note == "Quantisation explains its own error." for layer in trial.findings.layers)


@pytest.mark.slow
@pytest.mark.parametrize(("form", "name"), [("dynamic", "down_quant"), ("QDQ", "down")])
def test_a_wrong_scale_is_more_than_quantisation_explains(tmp_path, form, name):
    model, inputs = cnn()
    subject = quantised(model, inputs, tmp_path, form)
    [scale] = [each for each in subject.graph.initializer if each.name == f"{node_of(model, 'down').input[1]}_scale"]
    scale.float_data[:] = np.array(scale.float_data) * 1.2
    trial = Trial(tmp_path, subject, inputs, model)
    assert trial.blamed == name
    assert name in trial.reduced()
