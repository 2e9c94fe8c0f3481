from django.core.files.uploadedfile import SimpleUploadedFile

from tests.issues.whole_models import write_models
from tests.workers.support import floats, write_case


def test_a_known_bad_revision_is_cleared_only_when_its_key_is_given(world):
    def known_bad(**body):
        return world.triager("PATCH", f"cases/{world.case.pk}", body)["known_bad"]

    for nothing in (None, ""):
        assert [known_bad(known_bad=world.old), known_bad(timeout=5)] == [world.old, world.old]
        assert known_bad(known_bad=nothing) is None


def test_a_model_is_uploaded_with_its_tensors(world, tmp_path):
    folder = write_case(tmp_path / "abs", "Abs", [floats(-1)], [floats(1)])
    files = [SimpleUploadedFile(path.name, path.read_bytes()) for path in folder.rglob("*.*")]
    answer = world.triager.client.post(f"/api/v1/cases/{world.case.pk}/reproducer?kind=onnx", {"file": files})
    assert answer.status_code == 200, answer.text
    stored = answer.json()["reproducer"]
    assert (stored["operators"], stored["needs_reference"]) == (["Abs"], False)


def test_a_model_takes_criteria_a_reference_and_inputs(world, tmp_path):
    copy, original, inputs = (SimpleUploadedFile(path.name, path.read_bytes()) for path in write_models(tmp_path))
    limits = {"min_cosine": 0.99, "mask": "mask"}
    case = f"cases/{world.triager('POST', 'projects/kernels/issues/1/cases', {'name': 'model', **limits})['id']}"
    url = f"/api/v1/{case}/reproducer?kind=onnx"
    refused = world.triager.client.post(f"{url}&against={tmp_path}/original.onnx", {"file": copy})
    assert refused.json()["detail"] == "Upload original.onnx as the reference model."
    copy.seek(0)
    stored = world.triager.client.post(url, {"file": copy, "reference": original, "inputs": inputs}).json()
    assert (stored["reproducer"]["against"], stored["reproducer"]["needs_reference"]) == ("original.onnx", True)
    assert stored["criteria"] == {**limits, "min_snr": None, "elementwise": False, "outputs": {}}

    changed = world.triager("PUT", f"{case}/tolerance", {"atol": 1, "outputs": {"y": {"min_snr": 9}}, "reason": "int8"})
    assert [changed["criteria"][key] for key in ("min_cosine", "elementwise", "mask")] == [None, True, "mask"]
    assert (changed["criteria"]["outputs"]["y"]["min_snr"], changed["epoch"]) == (9, stored["epoch"] + 1)
    assert "Give the new tolerance" in world.triager.refused("PUT", f"{case}/tolerance", {"reason": "none"})

    copy.seek(0)
    stored = world.triager.client.post(f"{url}&against=revision:main~1&shape=batch=2", {"file": copy}).json()
    assert stored["reproducer"]["against"] == f"revision:{world.old}"
