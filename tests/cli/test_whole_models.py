"""`case add --against`, with a real runner that makes the reference."""

import json

import pytest

from tests.issues.whole_models import write_models
from tests.support import GOOD


@pytest.mark.slow
def test_a_model_is_tracked_against_its_original(allclose, repository, tmp_path):
    copy, original, inputs = write_models(tmp_path / "models")
    repository.commit(GOOD)
    repository.commit(GOOD, {"broken": ""})
    allclose("project", "add", "ort", "--git", repository.path, "--build", "test ! -e broken")
    add = ("case", "add", "ort", "--issue", 1, "--onnx", copy, "--inputs", inputs)

    assert "Unknown revision 'v9'" in allclose.refuses(*add, "--against", "revision:v9")
    said = allclose(*add, "--against", original, "--min-snr", 50, "--mask", "mask")  # though the tip does not build
    assert "original.onnx" in said and "onnxruntime" in said and "SNR at least 50 dB, masked by mask." in said
    allclose("verify", "ort", "--revision", "main~1")

    [case] = json.loads(allclose("status", "ort", "--json"))["issues"][0]["cases"]
    assert (case["against"], case["criteria"]["min_snr"]) == ("original.onnx", 50)
    assert [(run["outcome"], run["total"], round(run["snr_db"])) for run in case["runs"]] == [("mismatch", 8, 40)]

    said = allclose("case", "tolerance", "ort", 1, "copy", "--min-cosine", 0.9, "--reason", "int8")
    assert said == "copy is held to cosine at least 0.9, masked by mask.\n"
