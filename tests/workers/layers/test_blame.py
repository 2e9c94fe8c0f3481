import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from tests.workers.layers.support import (
    Builder,
    Trial,
    cnn,
    floats,
    in_float16,
    node_of,
    run_in_numpy,
    transformer,
    with_extra,
    with_node,
    with_weight,
)


def one_wrong(shape, index, value):
    array = np.zeros(shape, np.float16)
    array[index] = value
    return array


FAULTS = {
    "leaky": lambda model: with_node(model, "leaky", alpha=0.11),
    "skip": lambda model: with_node(model, "skip", "Sub"),
    "down": lambda model: with_weight(model, "down", 1, lambda weight: weight * 1.005),
    "extra": lambda model: with_extra(model, "conv", "Add", one_wrong((2, 8, 16, 16), (1, 2, 3, 4), 1)),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_under_float16_noise_is_blamed_and_reduced_to_a_sound_case(tmp_path, name):
    model, inputs = cnn()
    trial = Trial(tmp_path, FAULTS[name](in_float16(model)), inputs, model)
    assert (trial.blamed, trial.findings.rounding) == (name, False)
    assert [layer.node for layer in trial.findings.layers if layer.bad] == [name]
    assert trial.reduced() == [name]
    assert trial.outcome_of(tmp_path / "reduced/reference/model.onnx") == "pass"


def test_an_error_is_told_from_what_later_layers_inherit(tmp_path):
    model, inputs = cnn()
    trial = Trial(tmp_path, with_weight(model, "stem", 1, lambda weight: weight * 1.5), inputs, model)
    assert trial.layer("stem").own_error > 0.1
    assert trial.layer("head").error > 0.01 > 1e-6 > trial.layer("head").own_error


def test_float16_noise_is_rounding_and_a_clipped_mask_is_harmless(tmp_path):
    model, inputs = transformer(layers=1)
    trial = Trial(tmp_path, in_float16(model), inputs, model)
    assert (trial.blamed, trial.findings.rounding, trial.study.reduce(tmp_path / "reduced")) == (None, True, None)
    assert trial.layer("mask_fill").own_error > 0.9
    assert "does not reach the outputs" in trial.layer("mask_fill").note


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("mask_fill", lambda model: with_weight(model, "mask_fill", 1, lambda _: -2)),
        ("masked1", lambda model: with_node(model, "masked1", "Identity", slice(1))),
        ("softmax1", lambda model: with_node(model, "softmax1", axis=1)),
        ("scale1", lambda model: with_node(model, "scale1", inputs=slice(None, None, -1))),
        ("second0_mean", lambda model: with_node(model, "second0_mean", axes=[1])),
        ("v1_bias", lambda model: with_weight(model, "v1_bias", 1, lambda bias: bias + 0.01)),
        ("extra", lambda model: with_extra(model, "positions", "Add", np.array(1))),
    ],
)
def test_the_mask_does_not_take_the_blame_for_a_fault(tmp_path, name, change):
    model, inputs = transformer()
    trial = Trial(tmp_path, change(in_float16(model)), inputs, model)
    assert trial.blamed == name
    assert name in trial.reduced()
    assert len(trial.study.kept) <= 5


def test_an_error_that_does_not_reach_the_outputs_leaves_the_blame_to_one_that_does(tmp_path):
    b = Builder(x=floats(4, 8))
    model, inputs = b.model(b.Mul(b.Softmax(b.Add("x", 1.0, name="shift")), 2.0, name="scale"))
    faulty = with_weight(with_weight(model, "shift", 1, lambda _: 3), "scale", 1, lambda _: 2.1)
    trial = Trial(tmp_path, faulty, inputs, model)
    assert (trial.blamed, trial.layer("shift").bad) == ("scale", False)


def test_an_error_in_the_padding_is_harmless_under_a_mask(tmp_path):
    b = Builder(x=floats(2, 4), mask=np.array([[1, 1, 1, 0]] * 2))
    model, inputs = b.model(b.Add("x", np.zeros(4), name="shift"))
    faulty = with_weight(model, "shift", 1, lambda _: [0, 0, 0, 1])
    assert Trial(tmp_path, faulty, inputs, model).blamed == "shift"
    assert Trial(tmp_path, faulty, inputs, model, criteria={"mask": "mask"}).blamed is None


def test_changes_that_undo_each_other_are_not_blamed(tmp_path):
    b = Builder(x=floats(4, 8))
    model, inputs = b.model(b.MatMul(b.Mul("x", 2.0, name="scale"), b.normal(8, 8), name="product"))
    moved = with_weight(with_weight(model, "scale", 1, lambda _: 4), "product", 1, lambda weight: weight / 2)
    assert Trial(tmp_path, moved, inputs, model).blamed is None


def test_a_change_that_the_optimiser_overlooks_is_still_named(tmp_path):
    def overlook(model, _):
        return with_node(model, "leaky", alpha=0.1) if model.graph.name == "model" else model

    model, inputs = cnn()
    first_bad = Trial(tmp_path, with_node(model, "leaky", alpha=0.5), inputs, model, overlook).findings.first_bad
    assert (first_bad.node, "hides it in the whole model" in first_bad.note) == ("leaky", True)


def test_random_numbers_are_not_blamed_and_hide_no_fault(tmp_path):
    b = Builder(x=floats(8, 8))
    y = b.Mul("x", 2.0, name="scale")
    model, inputs = b.model(b.Add(y, b.RandomNormalLike(y, name="draw")))
    findings = Trial(tmp_path, model, inputs).findings
    assert (findings.first_bad, findings.obstacle) == (None, "the model draws random numbers, in draw")
    assert Trial(tmp_path, with_weight(model, "scale", 1, lambda _: 2.1), inputs, model).blamed == "scale"


@pytest.mark.parametrize("has_two_models", [False, True])
def test_a_shape_that_hangs_on_random_numbers_is_not_blamed(tmp_path, has_two_models):
    b = Builder(x=floats(10**5))
    places = b.Cast(b.NonZero(b.Greater(b.RandomNormalLike("x"), 0.0)), to=TensorProto.FLOAT)
    model, inputs = b.model(b.Mul(b.RandomNormalLike(places), places))
    assert Trial(tmp_path, model, inputs, model if has_two_models else None).blamed is None


def test_an_overflow_is_blamed(tmp_path):
    b = Builder(x=floats(4, 64) * 200)
    model, inputs = b.model(b.Sqrt(b.ReduceMean(b.Mul("x", "x", name="square"), axes=[1], name="mean")))
    trial = Trial(tmp_path, in_float16(model), inputs, model, runtime=run_in_numpy)
    assert trial.blamed == "square"
    assert "beyond the range of float16: it gives inf" in trial.findings.first_bad.note
    assert trial.study.reduce(tmp_path / "reduced") == {"nodes": 2, "operators": ["Mul", "ReduceMean"]}  # the mean fits


@pytest.mark.parametrize(
    "build",
    [
        lambda b: b.Sub(b.Add("x", 300.0), b.Add("y", 300.0)),
        lambda b: b.MatMul(b.Add("x", 50.0), np.tile([[1.0], [-1.0]], (32, 4))),
        lambda b: b.Floor(b.Mul("x", 30.0)),
        lambda b: b.ArgMax(b.Add("x", 100.0), axis=1),
        lambda b: b.Sin(b.Mul("x", 500.0)),
    ],
    ids=["difference", "sum", "step", "choice", "steep"],
)
def test_rounding_that_a_node_amplifies_is_not_blamed(tmp_path, build):
    b = Builder(x=floats(64, 64), y=floats(64, 64).T.copy())
    model, inputs = b.model(build(b))
    trial = Trial(tmp_path, in_float16(model), inputs, model, runtime=run_in_numpy)
    assert trial.findings.layers[-1].error > 0.003
    assert (trial.blamed, trial.findings.rounding) == (None, True)
    assert not any(layer.note for layer in trial.findings.layers)


def test_a_tie_that_is_broken_the_wrong_way_is_no_rounding(tmp_path):
    b = Builder(x=np.array([[2.5, 2.5], [3, 10]], np.float32))
    model, inputs = b.model(b.ArgMax("x", axis=1, select_last_index=1, name="choice"))
    assert Trial(tmp_path, with_node(model, "choice", select_last_index=0), inputs, model).blamed == "choice"


def test_a_cast_to_float16_and_back_is_not_explained_in_a_float32_model(tmp_path):
    model, inputs = cnn()
    faulty = with_extra(model, "head", "Cast", to=TensorProto.FLOAT)
    node_of(faulty, "extra").input[0] = "half"
    faulty.graph.node.append(helper.make_node("Cast", ["head_sound"], ["half"], "down_cast", to=TensorProto.FLOAT16))
    assert Trial(tmp_path, faulty, inputs, model).blamed == "down_cast"


def test_a_faulty_runtime_is_blamed_at_the_first_node_of_the_operator(tmp_path):
    def ignore_alpha(model, _):
        for node in model.graph.node:
            if node.op_type == "LeakyRelu":
                node.ClearField("attribute")
        return model

    trial = Trial(tmp_path, *cnn(), rewrite=ignore_alpha)
    assert (trial.blamed, trial.findings.optimizer, trial.reduced()) == ("leaky", False, ["leaky"])
    assert trial.outcome_of(tmp_path / "reduced/model.onnx") == "pass"
    assert not (tmp_path / "reduced/reference").exists()


def with_control_flow(scale=1.0, step=0.5, gain=2.0):
    text = f"""
        <ir_version: 8, opset_import: ["": 17, "own": 1]>
        model (float[4, 8] x) => (float[4, 8] y) {{
            [first] a = Tanh(x)
            total = ReduceSum<keepdims = 0>(a)
            low = Constant<value_float = -100.0>()
            go = Greater(total, low)
            [choice] b = If(go) <
                then_branch = yes () => (float[4, 8] r) {{ k = Constant<value_float = {scale}>() r = Mul(a, k) }},
                else_branch = no () => (float[4, 8] r) {{ r = Neg(a) }}>
            turns = Constant<value_int = 3>()
            [repeat] c = Loop(turns, go, b) <
                body = turn (int64 i, bool on, float[4, 8] v) => (bool more, float[4, 8] w) {{
                    more = Identity(on)  k = Constant<value_float = {step}>()  u = Mul(a, k)  w = Add(v, u) }}>
            [call] d = own.Gain(c)
            parts = SplitToSequence(d)
            y = ConcatFromSequence<axis = 0>(parts)
        }}
        <domain: "own", opset_import: ["": 17]>
        Gain (v) => (w) {{ k = Constant<value_float = {gain}>() w = Mul(v, k) }}
    """
    return onnx.parser.parse_model(text)


@pytest.mark.parametrize(("name", "change"), [("choice", "scale"), ("repeat", "step"), ("call", "gain")])
def test_a_fault_in_a_subgraph_or_a_function_is_blamed_on_the_node_that_holds_it(tmp_path, name, change):
    trial = Trial(tmp_path, with_control_flow(**{change: 0.75}), {"x": floats(4, 8)}, with_control_flow())
    assert [layer.node for layer in trial.findings.layers if layer.bad] == [trial.blamed] == trial.reduced() == [name]
    assert trial.outcome_of(tmp_path / "reduced/reference/model.onnx") == "pass"
