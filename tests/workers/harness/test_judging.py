import math

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from workers.harness.compare import BLOCK, compare
from workers.harness.judging import judge
from workers.harness.summary import cosine_text, output_line
from workers.protocol import Result

INF, NAN = math.inf, math.nan
RANDOM = np.random.default_rng(0)
HIDDEN = RANDOM.normal(size=(4, 16, 32)).astype(np.float32)
NOISE = RANDOM.normal(size=HIDDEN.shape).astype(np.float32)
MASK = (np.arange(16) < np.array([[3], [9], [5], [7]])).astype(np.int64)
PADDING = MASK[..., None] == 0
BY_COSINE = {"min_cosine": 0.999, "elementwise": False}


def judged(actual, expected, inputs=None, **criteria):
    sides = [side if isinstance(side, dict) else {"y": np.asarray(side)} for side in (actual, expected)]
    fields = judge(*sides, {"mask": MASK} if inputs is None else inputs, 1e-5, 1e-6, criteria)
    Result(job=1, **fields)
    return fields


def similarity(actual, expected):
    figures = compare(np.asarray(actual), np.asarray(expected), 0, 0)["figures"]
    return figures["cosine"], figures["snr_db"]


@pytest.mark.parametrize("scale", [1, 1e-320, 1e-200, 1e-150, 1e150, 1e200, 4e307])
def test_cosine_and_snr_hold_at_any_scale(scale):
    actual, expected = (np.tile(pair, BLOCK) * scale for pair in ([4.0, 3.0], [3.0, 4.0]))
    assert similarity(actual, expected) == pytest.approx((24 / 25, 10 * math.log10(25 / 2)))


@pytest.mark.parametrize(
    ("actual", "expected", "figures"),
    [
        ([0.1, 0.7, 1e-3], [0.1, 0.7, 1e-3], (1, INF)),
        ([0.0, 0.0], [0.0, -0.0], (1, INF)),
        ([0.0, 0.0], [1.0, 2.0], (None, 0)),
        ([1.0, 2.0], [0.0, 0.0], (None, -INF)),
        ([], [], (None, None)),
        ([NAN, INF], [NAN, INF], (None, None)),
        ([NAN, -INF, 2.0], [NAN, -INF, 1.0], (1, 0)),
        ([NAN, 1.0], [1.0, 1.0], (None, None)),
        ([1.0, 1.0], [INF, 1.0], (None, None)),
        ([1.5e308], [-1.5e308], (-1, -20 * math.log10(2))),
        ([1e-300, 0.0], [1e300, 1e300], (0.5**0.5, 0)),
        ([1j, 1], [1, 1], (0.5, 0)),
        ([2**62 + 1], [2**62], (1, 20 * 62 * math.log10(2))),
        ([True, True], [True, False], (0.5**0.5, 0)),
        (["a"], ["a"], (None, None)),
    ],
)
def test_cosine_and_snr_of_special_values(actual, expected, figures):
    assert similarity(actual, expected) == pytest.approx(figures)


@pytest.mark.parametrize(
    ("cosine", "text"),
    [(0.92341, "0.923"), (0.9999, "0.9999"), (0.99998712, "0.999987"), (1, "1"), (-1, "-1"), (0, "0")],
)
def test_a_cosine_shows_its_nines(cosine, text):
    assert cosine_text(cosine) == text


def test_a_pass_by_cosine_has_elementwise_figures_but_no_mismatch():
    result = judged(HIDDEN + NOISE / 100, HIDDEN, **BY_COSINE)
    [output] = result["outputs"]
    assert (result["outcome"], result["reason"], result["diagnosis"], output["worst"]) == ("pass", "", None, [])
    assert result["figures"]["mismatched"] > 2000
    assert result["figures"]["tolerance_used"] == pytest.approx(0.05, rel=0.1)
    assert "mismatch" not in output_line(output)


@pytest.mark.parametrize(
    ("actual", "criteria", "reason"),
    [
        ([4.0, 3.0], BY_COSINE, "cosine 0.96 is below 0.999"),
        ([4.0, 3.0], {"min_snr": 30, "elementwise": False}, "SNR 11 dB is below 30 dB"),
        ([4.0, 3.0], {"min_snr": 11, "elementwise": False}, "SNR 10.97 dB is below 11 dB"),
        ([6.0, 8.0], {**BY_COSINE, "min_snr": 30}, "SNR 0 dB is below 30 dB"),
        ([3.0, 4.01], {"min_cosine": 0.9}, "1 of 2 elements are beyond rtol 1e-05 and atol 1e-06"),
        ([0.0, 0.0], {**BY_COSINE, "min_cosine": -1}, "cosine is undefined and must be at least -1"),
        ([3.0, NAN], BY_COSINE, "NaN or infinity in the wrong places"),
        ([3.0, 4.01], {"elementwise": False}, ""),
    ],
)
def test_a_failure_names_its_criterion(actual, criteria, reason):
    result = judged(actual, [3.0, 4.0], **criteria)
    assert (result["outcome"], result["reason"]) == ("mismatch", reason)
    assert result["figures"]["tolerance_used"] > 1


def test_an_error_that_only_the_cosine_sees_is_diagnosed():
    result = judged(HIDDEN[::-1] * 1e-9, HIDDEN * 1e-9, min_cosine=0.9)
    assert (result["figures"]["mismatched"], result["diagnosis"]["label"]) == (0, "reordered")


def test_rounding_says_which_cosine_would_pass():
    half = HIDDEN.astype(ml_dtypes.bfloat16).astype(np.float32)
    evidence = judged(half, HIDDEN, min_cosine=0.9999999, elementwise=False)["diagnosis"]["evidence"]
    advised = float(evidence.removesuffix(".").split("it would pass with min cosine ")[1])
    assert advised > 0.99999
    assert judged(half, HIDDEN, min_cosine=advised, elementwise=False)["outcome"] == "pass"


@pytest.mark.parametrize(("actual", "expected"), [([1000, 2001], [1000, 2000]), (["a", "b"], ["a", "c"])])
def test_no_cosine_excuses_an_integer_or_a_string(actual, expected):
    result = judged(actual, expected, **BY_COSINE)
    assert (result["outcome"], result["reason"]) == ("mismatch", "1 of 2 elements differ")
    assert judged(expected, expected, **BY_COSINE)["outcome"] == "pass"


def test_an_undefined_figure_gives_no_pass():
    for values in ([], [NAN, INF]):
        assert judged(values, values, **BY_COSINE)["outcome"] == "inconclusive"
    beside_another = {"none": np.zeros(0), "y": HIDDEN}
    assert judged(beside_another, beside_another, **BY_COSINE)["outcome"] == "pass"


def test_each_output_has_its_own_limits_and_the_one_that_fails_is_the_worst():
    expected = {"loose": HIDDEN, "tight": HIDDEN}
    actual = {"loose": HIDDEN + NOISE / 10, "tight": HIDDEN + NOISE / 1000}

    def outcomes(**criteria):
        return [output["outcome"] for output in judged(actual, expected, **criteria)["outputs"]]

    by_cosine = {"loose": {"min_cosine": 0.99, "rtol": None}}
    assert outcomes(outputs={"loose": {"atol": 1}}) == ["pass", "mismatch"]
    assert outcomes(outputs=by_cosine, elementwise=False) == ["pass", "mismatch"]
    assert outcomes(outputs=by_cosine, **BY_COSINE) == ["pass", "pass"]
    assert outcomes(outputs={"tight": {"atol": 1e-4}}, min_cosine=0.9, elementwise=False) == ["pass", "mismatch"]
    assert judged(actual, expected, outputs=by_cosine, elementwise=False)["figures"]["snr_db"] == pytest.approx(60, 0.1)


def test_padding_is_left_out_of_the_outputs_that_the_mask_fits():
    expected = {"hidden": HIDDEN, "pooled": HIDDEN[:, 0]}
    actual = {"hidden": np.where(PADDING, NAN, HIDDEN), "pooled": HIDDEN[:, 0]}
    result = judged(actual, expected, mask="mask")
    assert result["outcome"] == "pass"
    assert [(each["figures"]["total"], each.get("masked")) for each in result["outputs"]] == [(768, 1280), (128, None)]
    assert judged(actual | {"pooled": HIDDEN[:, 1]}, expected, mask="mask")["outcome"] == "mismatch"


def test_masked_figures_and_indices_hold_over_many_blocks():
    mask = np.array([[0, 1, 0], [0, 0, 1]], bool)
    expected = RANDOM.normal(size=(2, 3, BLOCK + 5))
    actual = expected + RANDOM.normal(size=expected.shape)
    actual[1, 2, 77] = 100
    output = compare(actual, expected, 0, 0.1, mask)
    assert output["figures"] == pytest.approx(compare(actual[mask], expected[mask], 0, 0.1)["figures"])
    assert output["worst"][0]["index"] == [1, 2, 77]


@pytest.mark.parametrize(
    ("actual", "label", "words"),
    [
        (HIDDEN + NOISE, "unexplained", "768 of 768 elements"),
        (HIDDEN + 2, "scaled", "plus 2"),
        (HIDDEN.astype(np.float16).astype(np.float32), "rounding", "rounded to float16"),
        (HIDDEN + NOISE * (np.arange(32) == 7), "localized", "index 7 (axis 2)"),
        (HIDDEN + NOISE * (np.arange(4) == 3)[:, None, None], "localized", "batch 3 (axis 0)"),
    ],
)
def test_a_diagnosis_ignores_the_padding(actual, label, words):
    result = judged(np.where(PADDING, INF, actual), HIDDEN, mask="mask")
    assert result["diagnosis"]["label"] == label
    assert words in result["diagnosis"]["evidence"]
    assert "x" not in "".join(result["outputs"][0]["picture"]["cells"])


def test_the_picture_marks_the_padding():
    [output] = judged(HIDDEN[..., 0] + 1, HIDDEN[..., 0], mask="mask")["outputs"]
    assert [row.count("-") for row in output["picture"]["cells"]] == [13, 7, 11, 9]


@pytest.mark.parametrize(
    ("inputs", "criteria", "words"),
    [
        ({"mask": 0 * MASK}, {"mask": "mask"}, "hides everything"),
        ({"mask": MASK.T}, {"mask": "mask"}, "has the shape [16, 4]"),
        ({"ids": MASK}, {"mask": "mask"}, "The inputs are ids"),
        ({}, {"outputs": {"z": {"atol": 0}}}, "The outputs are y"),
    ],
)
def test_criteria_that_do_not_fit_give_no_pass(inputs, criteria, words):
    result = judged(HIDDEN, HIDDEN, inputs, **criteria)
    assert result["outcome"] == "inconclusive"
    assert words in result["reason"]


@pytest.mark.parametrize(
    ("actual", "expected", "declared", "outcome"),
    [
        ("float16", "float32", TensorProto.FLOAT16, "pass"),
        ("float16", "float32", None, "pass"),
        (ml_dtypes.bfloat16, "float32", TensorProto.BFLOAT16, "pass"),
        ("float32", "float16", TensorProto.FLOAT, "pass"),
        ("float16", "float32", TensorProto.FLOAT, "shape"),
        ("float32", "float32", TensorProto.FLOAT16, "shape"),
        ("int32", "float32", None, "shape"),
    ],
)
def test_the_model_says_which_float_type_is_right(actual, expected, declared, outcome):
    sides = ({"y": np.array([1, 2]).astype(dtype)} for dtype in (actual, expected))
    assert judge(*sides, {}, 0, 0, BY_COSINE, declared and {"y": declared})["outcome"] == outcome


def test_a_missing_or_misshapen_output_fails_whatever_the_criteria():
    assert judged({"z": HIDDEN}, HIDDEN, **BY_COSINE)["outcome"] == "shape"
    assert judged(HIDDEN.ravel(), HIDDEN, mask="mask", **BY_COSINE)["outcome"] == "shape"


@pytest.mark.parametrize(("features", "outcome"), [(3, "mismatch"), (5, "pass")])
def test_a_mask_hides_no_feature_of_a_pooled_output_that_is_as_wide_as_the_sequence(features, outcome):
    mask, expected = np.array([[1, 1, 0]]), {"tokens": np.ones((1, 3, features)), "flat": np.ones((1, 3))}
    actual = expected | {"flat": np.array([[1.0, 1, 9]])}
    assert judge(actual, expected, {"mask": mask}, 0, 0, {"mask": "mask"})["outcome"] == outcome


def test_a_mask_that_hides_everything_leaves_no_figures():
    assert judge({"y": NOISE}, {"y": HIDDEN}, {"mask": MASK * 0}, 0, 0, {"mask": "mask"})["figures"] is None
