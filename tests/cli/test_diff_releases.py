import pytest

from tracker.cli.diff.request import pinned_release


@pytest.mark.parametrize(
    ("backend", "packages", "expected"),
    [
        (None, ["scipy==1.0", "onnxruntime==1.29.0"], ("1.29.0", ["scipy==1.0"])),
        ("openvino", ["OpenVINO == 2025.2.0"], ("2025.2.0", [])),
        ("openvino", ["onnxruntime==1.29.0"], (None, ["onnxruntime==1.29.0"])),
        (None, ["onnxruntime==1.*"], (None, ["onnxruntime==1.*"])),
    ],
)
def test_a_pin_of_the_runtime_itself_chooses_its_release(backend, packages, expected):
    assert pinned_release(backend, packages) == expected
