"""A pass is sure to be one at the first tolerance only if the limits, or its own figures, say so."""

import numpy as np
import pytest

from tracker.base.criteria import parse_criteria
from tracker.policy.own_reference import is_own_reference
from tracker.policy.tolerance import Tolerance, stored_criteria, would_pass
from tracker.policy.trend import Error, trend
from workers.harness.judging import judge
from workers.protocol import Against, Figures


def held_to(rtol=None, atol=None, **criteria):
    return Tolerance(rtol or 1e-3, atol or 1e-5, stored_criteria(parse_criteria(rtol, atol, **criteria)))


TOLERANCES = [
    held_to(),
    held_to(atol=0.05),
    held_to(atol=3),
    held_to(min_cosine=0.9),
    held_to(min_cosine=0.9999),
    held_to(min_snr=30),
    held_to(atol=3, min_cosine=0.9),
    held_to(min_cosine=0.9999, mask="mask"),
    held_to(min_cosine=0.9999, tolerances=["y=min-cosine:0.9"]),
    held_to(tolerances=["y=atol:3"]),
    held_to(tolerances=["y=min-snr:10"]),
]


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_no_pass_is_vouched_for_that_the_first_tolerance_would_fail(dtype):
    expected, inputs = (np.linspace(1, 9, 8)).astype(dtype), {"mask": np.arange(8) < 7}
    vouched = doubted = 0
    for error in (0, 1e-4, 0.02, 1, 2 * (np.arange(8) == 7)):
        actual = {"y": (expected + error * np.resize([1, -1], 8)).astype(dtype)}
        results = [
            (each, judge(actual, {"y": expected}, inputs, *each, diagnose=False))  # the real judge is the oracle
            for each in TOLERANCES
        ]
        for now, passed in (each for each in results if each[1]["outcome"] == "pass"):
            for first, then in results:
                is_sure = would_pass(first, now, Figures(**passed["figures"]), all_floats=dtype == "float32")
                is_sure_blindly = would_pass(first, now, Figures(), all_floats=False)
                assert then["outcome"] == "pass" or not (is_sure or is_sure_blindly), (first, now, error)
                vouched, doubted = vouched + is_sure, doubted + (then["outcome"] != "pass")
    assert vouched > 50 and doubted > 5


def test_figures_vouch_for_a_pass_under_a_loosened_limit():
    first, now = held_to(min_cosine=0.9999), held_to(min_cosine=0.9)
    assert [would_pass(first, now, Figures(cosine=each), True) for each in (0.99999, 0.99, None)] == [
        True,
        False,
        False,
    ]
    assert would_pass(now, first, Figures(), True)


@pytest.mark.parametrize(
    ("tolerance", "words"),
    [
        (held_to(), "rtol 0.001, atol 1e-05"),
        (held_to(min_cosine=0.999999, mask="m"), "cosine at least 0.999999, masked by m"),
        (held_to(atol=1, min_snr=40), "rtol 0.001, atol 1, SNR at least 40 dB"),
        (
            held_to(tolerances=["y=min-snr:9"]),
            "SNR at least 9 dB for the output y, rtol 0.001 and atol 1e-05 for any other output",
        ),
    ],
)
def test_the_words_name_only_what_decides(tolerance, words):
    assert str(tolerance) == words


def test_twice_the_noise_is_worse_though_no_other_figure_shows_it():
    assert [trend(Error(99, 1, 40), Error(99, 1, snr)) for snr in (33, 38, 47, None)] == ["worse", None, "better", None]


@pytest.mark.parametrize(
    ("against", "device", "options", "is_own"),
    [
        (Against(kind="backend", name="onnxruntime", device="CPUExecutionProvider"), "", {}, True),
        (Against(kind="backend", name="onnxruntime"), "cuda", {}, False),
        (Against(kind="backend", name="onnxruntime"), "", {"mlas.enable_gemm_fastmath_arm64_bfloat16": "1"}, False),
        (Against(kind="backend", name="openvino"), "", {}, False),
        (Against(kind="unoptimized"), "", {"graph_optimization_level": "ORT_DISABLE_ALL"}, True),
        (Against(kind="unoptimized"), "", {"graph_optimization_level": "basic"}, False),
    ],
)
def test_an_environment_may_be_its_own_reference(against, device, options, is_own):
    assert is_own_reference(against, "onnxruntime", device, options) is is_own
