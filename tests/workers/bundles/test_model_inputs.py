import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.workers.bundles.models import TOKENS, embedding, members, model_of, save_tokens
from workers.bundles import (
    BundleError,
    check_reference,
    fit_inputs,
    fit_outputs,
    generate_inputs,
    pack_case,
    read_inputs,
    read_unfinished,
)

BERT = embedding(8)
TAKES = "It takes input_ids (int64 [batch, tokens]), attention_mask (int64 [batch, tokens])."


def neg(given="float[n] x", result="float[n] y"):
    return model_of(f"g ({given}) => ({result}) {{ {result.split()[-1]} = Neg({given.split()[-1]}) }}")


def refusal(function, *arguments, **options):
    with pytest.raises(BundleError) as caught:
        function(*arguments, **options)
    return str(caught.value)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def here(tmp_path):
    return tmp_path.relative_to(tmp_path)


def test_inputs_come_from_any_mix_of_files(here):
    mask = np.sign(TOKENS)
    np.save("input_ids.npy", np.asfortranarray(TOKENS))
    np.save("m.npy", mask.astype(">i8"))
    np.savez_compressed("mask.npz", attention_mask=mask)
    np.savez("ordered.npz", TOKENS, mask)
    ways = [
        [save_tokens(here / "all.npz")],
        [here / "mask.npz", here / "input_ids.npy"],
        [("attention_mask", here / "m.npy"), here / "input_ids.npy"],
        [here / "ordered.npz"],
        {"upload.npz": (here / "all.npz").read_bytes()},
    ]
    for paths in ways:
        inputs = read_inputs(BERT, paths)
        assert list(inputs) == ["input_ids", "attention_mask"]
        np.testing.assert_equal(list(inputs.values()), [TOKENS, mask])
    bundles = [pack_case(BERT.SerializeToString(), paths) for paths in ways]
    assert bundles == [bundles[0]] * len(ways)
    np.testing.assert_equal(read_unfinished(bundles[0].content).data_sets, [inputs])


def test_the_one_array_for_a_model_with_one_input_needs_no_name(here):
    np.save("text.npy", ["é", "b"])
    model = model_of("g (string[2] x) => (string[2] y) { y = Identity(x) }")
    assert read_inputs(model, [here / "text.npy"])["x"].tolist() == ["é", "b"]
    tensor = members(pack_case(model.SerializeToString(), [here / "text.npy"]))["test_data_set_0/input_0.pb"]
    assert numpy_helper.to_array(onnx.TensorProto.FromString(tensor)).tolist() == ["é", "b"]
    assert "no input named z and was given no x" in refusal(read_inputs, model, [("z", here / "text.npy")])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"attention_mask": None}, f"The model was given no attention_mask (in in.npz). {TAKES}"),
        ({"labels": TOKENS}, f"The model has no input named labels (in in.npz). {TAKES}"),
        (
            {"input_ids": None, "ids": TOKENS},
            f"The model has no input named ids and was given no input_ids (in in.npz). {TAKES}",
        ),
        (
            {"input_ids": TOKENS.astype(np.int32)},
            "input_ids of in.npz holds int32, but the input input_ids is int64; save it with astype(np.int64).",
        ),
        (
            {"input_ids": TOKENS[0]},
            "input_ids of in.npz has the shape [3], but the input input_ids has [batch, tokens].",
        ),
        (
            {"input_ids": TOKENS[:, :2]},
            "The dimension tokens is 2 in the input input_ids, but 3 in attention_mask (attention_mask of in.npz); "
            "the model wants one size for it.",
        ),
    ],
)
def test_inputs_that_do_not_fit_get_one_message_with_the_cause(here, changes, message):
    paths = [save_tokens(here / "in.npz", **changes)]
    assert refusal(read_inputs, BERT, paths) == refusal(pack_case, BERT.SerializeToString(), paths) == message


def test_files_that_cannot_be_inputs_are_named(here):
    both = save_tokens(here / "both.npz")
    (here / "text.npy").write_text("1, 2, 3")
    np.save("input_ids.npy", TOKENS)
    (here / "short.npy").write_bytes((here / "input_ids.npy").read_bytes()[:-1])
    (here / "header.npy").write_bytes((here / "input_ids.npy").read_bytes().replace(b"}", b" ", 1))
    np.save("pickled.npy", {"input_ids": TOKENS})
    problems = {
        "There is no file gone.npz": [here / "gone.npz"],
        "text.npy is not a whole file": [here / "text.npy"],
        "short.npy is not a whole file": [here / "short.npy"],
        "header.npy is not a whole file": [here / "header.npy"],
        "pickled objects are never loaded": [here / "pickled.npy"],
        "input_ids is given twice": [both, here / "input_ids.npy"],
        "both.npz holds 2 arrays": [("input_ids", both)],
    }
    for problem, paths in problems.items():
        assert problem in refusal(read_inputs, BERT, paths)


def test_a_float16_copy_and_its_original_get_the_same_values(here):
    half, full = neg("float16[n] x", "float16[n] y"), neg()
    check_reference(half, full)
    np.save("x.npy", np.float32([0.1, np.inf]))
    assert "holds float32, but the input x is float16" in refusal(read_inputs, half, [here / "x.npy"])
    inputs = read_inputs(half, [here / "x.npy"], full)
    widened = fit_inputs(full, inputs)["x"]
    assert (inputs["x"].dtype, widened.dtype, widened[0]) == (np.float16, np.float32, np.float16(0.1))
    bundle = pack_case(half.SerializeToString(), [here / "x.npy"], reference=full.SerializeToString())
    np.testing.assert_array_equal(read_unfinished(bundle.content).data_sets[0]["x"], inputs["x"], strict=True)
    assert fit_outputs(half, {"y": np.float32([1e6]), "more": None}) == {"y": 1e6}
    assert (
        refusal(fit_inputs, half, {"x": np.float32([1e6])}) == "The input x holds 1000000.0, which float16 cannot hold."
    )


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (neg("float[n] z"), "has other inputs: it takes z (float32 [n]), and the model takes x (float32 [n])"),
        (neg(result="float[n] z"), "lacks the output y: it gives z"),
        (neg("int64[n] x"), "The input x is float32 [n] in the model, but int64 [n] in the reference model"),
        (neg(result="float[n, 1] y"), "The output y is float32 [n] in the model, but float32 [n, 1] in the reference"),
        (neg("float[3] x"), "has the shape [2], but the reference model's input x has [3]"),
    ],
)
def test_a_reference_model_that_does_not_fit_is_refused(here, reference, message):
    np.save("x.npy", np.float32([1, 2]))
    for given in ({"inputs": [here / "x.npy"]}, {"shapes": {"x": [2]}}):
        source = neg().SerializeToString()
        assert message in refusal(pack_case, source, reference=reference.SerializeToString(), **given)


def test_a_transformer_gets_tokens_of_its_vocabulary_and_no_padding():
    model = model_of(
        """g (int64[b, s] input_ids, int64[b, s] attention_mask, int64[b, s] token_type_ids, int64[b, s] position_ids)
           => (float[b, s, 1] y) { ids = Cast<to = 6>(input_ids) y = Gather(table, ids) }""",
        table=np.zeros((50, 1), np.float32),
    )
    inputs = generate_inputs(model, {"input_ids": [2, 500]})
    assert {array.shape for array in inputs.values()} == {(2, 500)} and set(inputs["input_ids"].flat) == set(range(50))
    assert inputs["attention_mask"].all() and not inputs["token_type_ids"].any()
    assert inputs["position_ids"][1].tolist() == list(range(500))
    np.testing.assert_equal(generate_inputs(model, {"b": [2], "s": [500]}), inputs)
    case = read_unfinished(pack_case(model.SerializeToString(), shapes={"input_ids": [2, 500]}).content)
    np.testing.assert_equal((case.data_sets, case.inputs), ([inputs], "random inputs of 2x500 with seed 0"))


@pytest.mark.parametrize(
    ("declared", "shape", "most"),
    [
        ("float[batch, channels, height, width] x", (1, 3, 224, 224), 1),
        ("uint8[?, ?, ?, 3] x", (1, 224, 224, 3), 255),
        ("int64[batch_size, total_sequence_length] x", (1, 16), 9),
        ("int32[batch_size, 2, past_sequence_length, 64] x", (1, 2, 0, 64), 0),
    ],
)
def test_free_dimensions_get_usual_sizes(declared, shape, most):
    x = generate_inputs(neg(declared))["x"]
    assert x.shape == shape and x.min(initial=0) == 0 and x.max(initial=0) == pytest.approx(most, abs=1e-3)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"ids": [1, 2]}, f"The model has no input or dimension named ids. {TAKES}"),
        ({"input_ids": [8]}, "--shape input_ids has the shape [8], but the input input_ids has [batch, tokens]."),
        ({"input_ids": [1, 8], "attention_mask": [1, 9]}, "The dimension tokens is 8 in the input input_ids, but 9"),
        ({"input_ids": [1, 8], "batch": [2]}, "The dimension batch is given as 2, but is 1 in the input input_ids."),
        ({"tokens": [1, 8]}, "tokens was given [1, 8], but a dimension takes one size."),
        ({"tokens": [10**12]}, "would take more than 128 MiB"),
    ],
)
def test_shapes_that_do_not_fit_get_one_message_with_the_cause(shapes, message):
    assert message in refusal(generate_inputs, BERT, shapes)
