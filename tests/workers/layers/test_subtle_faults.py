"""Faults that could pass for rounding, or be laid on a neighbour."""

import numpy as np
import pytest
from onnx import numpy_helper

from tests.workers.layers.support import (
    Builder,
    Trial,
    cnn,
    floats,
    in_float16,
    quantised,
    transformer,
    with_extra,
    with_weight,
)


def spoiling(name, factor):
    """A runtime that scales a float16 node's result, unless that is exposed."""

    def rewrite(model, _):
        made = {node.name: node.output[0] for node in model.graph.node}
        is_inside = name in made and made[name] not in {output.name for output in model.graph.output}
        return with_extra(model, name, "Mul", np.float16(factor)) if is_inside else model

    return rewrite


@pytest.mark.slow
def test_a_small_fault_that_exposure_hides_is_not_float16_rounding(tmp_path):
    model, inputs = transformer()
    trial = Trial(tmp_path, in_float16(model), inputs, model, spoiling("first1_gain", 1.05))
    assert not trial.findings.rounding
    assert "first1_gain" in trial.reduced()


def test_a_cast_does_not_take_the_blame_for_a_hidden_fault(tmp_path):
    model, inputs = cnn()
    assert Trial(tmp_path, in_float16(model), inputs, model, spoiling("head", 1.05)).blamed == "head"


def test_an_lstm_rounds_once_for_each_step_and_not_for_each_unit(tmp_path):
    b = Builder(x=floats(4, 1, 128))
    weights = b.normal(1, 512, 128, scale=0.1), b.normal(1, 512, 128, scale=0.05)
    model, inputs = b.model(b.LSTM("x", *weights, hidden_size=128, name="lstm"))
    faulty = with_weight(model, "lstm", 1, lambda weight: weight * 1.01)
    assert Trial(tmp_path, in_float16(model), inputs, model).findings.rounding
    assert Trial(tmp_path, in_float16(faulty), inputs, model).blamed == "lstm"


@pytest.mark.slow
def test_a_nan_that_the_optimiser_overlooks_is_named(tmp_path):
    model, inputs = transformer(layers=1)  # onnxruntime fuses a layer norm whatever its exponent
    faulty = with_weight(model, "second0_square", 1, lambda _: 2.25)
    assert Trial(tmp_path, faulty, inputs, model).blamed == "second0_square"


def test_a_changed_constant_is_named_with_the_node_that_reads_it(tmp_path):
    def scaled(factor):
        b = Builder(x=floats(4, 8))
        return b.model(b.Mul("x", b.Constant(value=numpy_helper.from_array(np.float32(factor)), name="factor")))

    (model, inputs), (faulty, _) = scaled(2), scaled(2.1)
    assert "other values for factor." in Trial(tmp_path, faulty, inputs, model).findings.first_bad.note


@pytest.mark.slow
def test_a_fault_before_a_dropped_relu_is_not_laid_on_a_quantiser(tmp_path):
    model, inputs = cnn()
    faulty = quantised(with_extra(model, "stem", "Mul", np.float32(1.3)), inputs, tmp_path, "QDQ")
    assert Trial(tmp_path, faulty, inputs, model).blamed == "extra"


@pytest.mark.slow
def test_a_loud_chain_of_integer_operators_is_not_called_rounding(tmp_path):
    model, inputs = transformer(layers=1)
    faulty = quantised(with_extra(model, "softmax0", "Mul", np.float32(1.3)), inputs, tmp_path, "QOperator")
    findings = Trial(tmp_path, faulty, inputs, model).findings
    assert not findings.rounding
    assert "could hide a fault" in findings.obstacle
