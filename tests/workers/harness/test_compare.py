import math
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from workers.harness.compare import BLOCK, compare
from workers.harness.summary import summarize
from workers.protocol import Output

pytestmark = pytest.mark.filterwarnings("error")

NAN, INF = math.nan, math.inf
SMALL_FLOATS = [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float4_e2m1fn]
INEXACT = st.sampled_from(["f2", "f4", "f8", ">f4", "c8", "c16"])
TOLERANCES = st.sampled_from([0, 1e-7, 1e-3, 0.5, 1, 1e300])


def figures(actual, expected, rtol=1e-3, atol=1e-5):
    return compare(actual, expected, rtol, atol)["figures"]


@st.composite
def near_pairs(draw):
    shape = draw(arrays.array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=3))
    expected = draw(arrays.arrays(draw(INEXACT), shape))
    unrelated = draw(arrays.arrays(draw(INEXACT), shape))
    with np.errstate(all="ignore"):
        scaled = expected * draw(st.sampled_from([1, -1, 1 + 1e-7, 1.001, 1.5, 2]))
        return np.where(draw(arrays.arrays(bool, shape)), unrelated, scaled), expected


@settings(derandomize=True, database=None, deadline=None, max_examples=400)
@given(near_pairs(), TOLERANCES, TOLERANCES)
def test_the_verdict_is_numpys(pair, rtol, atol):
    wide = np.complex128 if any(np.iscomplexobj(array) for array in pair) else np.float64
    try:
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(*(array.astype(wide) for array in pair), rtol=rtol, atol=atol)
        verdict = "pass"
    except AssertionError:
        verdict = "mismatch"

    output = compare(*pair, rtol, atol)

    assert output["outcome"] == verdict
    assert (output["figures"]["tolerance_used"] <= 1) == (verdict == "pass")
    assert not any(value is not None and math.isnan(value) for value in output["figures"].values())


@pytest.mark.parametrize("arrange", [np.asarray, np.transpose, lambda x: x[::-1, ::2], lambda x: x.astype(">f4")])
def test_figures_over_many_blocks_are_those_of_the_whole_array(arrange):
    random = np.random.default_rng(0)
    expected = random.normal(size=(7, BLOCK // 2 + 1)).astype(np.float32)
    actual = expected + random.normal(scale=1e-4, size=expected.shape).astype(np.float32)
    actual, expected = arrange(actual), arrange(expected)
    diff, size = abs(actual.astype(float) - expected), abs(expected.astype(float))
    used = diff / (1e-5 + 1e-3 * size)

    output = compare(actual, expected, 1e-3, 1e-5)

    assert output["figures"] == pytest.approx(
        {
            "mismatched": (used > 1).sum(),
            "total": used.size,
            "mismatch_percent": 100 * (used > 1).mean(),
            "max_abs_diff": diff.max(),
            "max_rel_diff": (diff / size).max(),
            "rms_error": np.sqrt((diff**2).mean()),
            "nan_count": 0,
            "inf_count": 0,
            "tolerance_used": used.max(),
            "cosine": np.vdot(actual.astype(float), expected) / np.linalg.norm(actual) / np.linalg.norm(expected),
            "snr_db": 20 * np.log10(np.linalg.norm(size) / np.linalg.norm(diff)),
        }
    )
    assert [used[tuple(element["index"])] for element in output["worst"]] == sorted(used.flat, reverse=True)[:10]


def test_differences_cover_only_elements_that_are_finite_on_both_sides():
    found = figures([NAN, NAN, INF, INF, 1, 3, 2], [NAN, 1, INF, -INF, INF, 1, 2])
    assert (found["mismatched"], found["nan_count"], found["inf_count"]) == (4, 2, 2)
    assert (found["max_abs_diff"], found["max_rel_diff"], found["tolerance_used"]) == (2, 2, INF)
    assert found["rms_error"] == pytest.approx(math.sqrt(2))


def test_an_output_of_nothing_but_wrong_nans_has_no_known_difference():
    assert figures([NAN], [1.0])["max_abs_diff"] is None


@pytest.mark.parametrize(
    ("actual", "expected", "relative"), [([1.0, 3], [0.0, 2], 0.5), ([1.0], [0.0], INF), ([0.0], [0.0], 0)]
)
def test_the_relative_difference_leaves_out_expected_zeros_unless_there_is_nothing_else(actual, expected, relative):
    assert figures(actual, expected)["max_rel_diff"] == relative


@pytest.mark.parametrize("value", [1e308, 1e-300])
def test_rms_error_survives_squares_that_a_float_cannot_hold(value):
    assert figures([value, 0, 0, 0], [0.0] * 4)["rms_error"] == value / 2


@pytest.mark.parametrize(
    ("actual", "expected", "diff"),
    [
        (np.int64(2**62 + 1), np.int64(2**62), 1),
        (np.uint64(2**63), np.int64(2**63 - 1), 1),
        (np.uint64(2**64 - 1), np.int64(-1), 2.0**64),
        (np.int64(-(2**63)), np.int64(2**63 - 1), 2.0**64),
        (np.uint8(0), np.uint8(255), 255),
        (np.array(-8, ml_dtypes.int4), np.array(7, ml_dtypes.int4), 15),
        (True, False, 1),
    ],
)
def test_integers_must_be_equal_whatever_the_tolerance(actual, expected, diff):
    found = figures(actual, expected, rtol=1, atol=1e30)
    assert (found["mismatched"], found["max_abs_diff"], found["tolerance_used"]) == (1, diff, INF)
    assert figures(actual, actual, rtol=0, atol=0)["tolerance_used"] == 0


@pytest.mark.parametrize("dtype", [*SMALL_FLOATS, np.longdouble, object])
def test_other_float_types_compare_as_float64(dtype):
    found = figures(np.array([1.0, 1.5, 4.0], dtype), np.float32([1, 2, 3]), rtol=0, atol=0.5)
    assert (found["mismatched"], found["max_abs_diff"], found["tolerance_used"]) == (1, 1, 2)


@pytest.mark.parametrize(
    "actual",
    [np.array(["é", "b"]), np.array(["é".encode(), b"\xff"]), np.array(["é".encode(), "\ud800"], dtype=object)],
)
def test_strings_are_equal_whether_held_as_text_or_bytes(actual):
    output = compare(actual, np.array(["é", "c"], dtype=object), 1, 1)
    assert (output["dtype"], output["figures"]["mismatched"], output["figures"]["max_abs_diff"]) == ("string", 1, None)
    assert '"index":[1]' in Output(name="y", **output).model_dump_json()


def test_a_string_never_equals_a_number():
    assert compare(["1"], [1], 1, 1)["outcome"] == "mismatch"


@pytest.mark.parametrize(
    ("actual", "expected", "outcome"),
    [
        ((), (1,), "pass"),
        ((1,), (), "pass"),
        ((0, 3), (0, 3), "pass"),
        ((0, 3), (3, 0), "shape"),
        ((), (2,), "shape"),
        ((1, 1), (), "shape"),
        ((1, 2), (2,), "shape"),
    ],
)
def test_shapes_must_match_except_a_scalar_against_one_element(actual, expected, outcome):
    output = compare(np.ones(actual), np.ones(expected), 0, 0)
    assert (output["outcome"], output["figures"] is None) == (outcome, outcome == "shape")


def test_an_output_fits_the_protocol():
    output = compare(np.float32([[1, 0.1]]), np.float32([[1, 0.3]]), 1e-3, 0)
    assert Output(name="y", **output).model_dump(exclude_unset=True) == {"name": "y", **output}
    assert output["worst"] == [{"index": [0, 1], "actual": "0.1", "expected": "0.3"}]


@pytest.mark.parametrize("rtol", [-1, NAN])
def test_a_meaningless_tolerance_is_refused(rtol):
    with pytest.raises(ValueError, match="zero or more"):
        compare([1.0], [2.0], rtol, 0)


def test_large_arrays_are_not_copied():
    actual, expected = np.ones((4000, 2000), np.float32).T, np.zeros((2000, 4000), np.float32)
    tracemalloc.start()
    try:
        assert figures(actual, expected)["mismatched"] == actual.size
        assert tracemalloc.get_traced_memory()[1] < actual.nbytes / 4
    finally:
        tracemalloc.stop()


def test_a_run_takes_its_worst_outcome_and_the_figures_of_its_worst_comparable_output():
    close, wrong, worse, misshapen = (compare(actual, [1.0], 0.1, 0) for actual in ([1.05], [2.0], [3.0], [1.0, 1.0]))
    assert summarize([close]) == ("pass", close["figures"])
    assert summarize([wrong, worse, close]) == ("mismatch", worse["figures"])
    assert summarize([wrong, misshapen]) == ("shape", wrong["figures"])
    assert summarize([misshapen]) == ("shape", None)
