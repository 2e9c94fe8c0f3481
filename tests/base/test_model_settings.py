"""Reading what people write about a model: its criteria, its reference and its inputs."""

from pathlib import Path

import pytest

from tracker.base.criteria import check_names, parse_criteria, written_outputs
from tracker.base.errors import UserError
from tracker.base.model_setup import parse_against, parse_inputs, parse_shapes, written_against
from workers.protocol import Against, Criteria, OutputTolerance


def test_the_limits_that_are_named_decide() -> None:
    assert parse_criteria() == parse_criteria(rtol=0.1) == Criteria()
    assert parse_criteria(min_cosine=0.99) == Criteria(min_cosine=0.99, elementwise=False)
    assert parse_criteria(atol=0, min_snr=30) == Criteria(min_snr=30)
    assert parse_criteria(mask="m").model_fields_set == {"mask"}


def test_an_output_has_its_own_limits() -> None:
    criteria = parse_criteria(tolerances=["a=b:0=rtol:0.01, min-cosine:0.9999999", "a=b:0=atol:0", "y=min_snr:30"])
    assert criteria.outputs == {
        "a=b:0": OutputTolerance(rtol=0.01, atol=0, min_cosine=0.9999999),
        "y": OutputTolerance(min_snr=30),
    }
    assert parse_criteria(tolerances=written_outputs(criteria)) == criteria


@pytest.mark.parametrize(
    "text", ["y", "y=", "=rtol:1", "y=rtol", "y=cos:1", "y=rtol:x", "y=rtol:-1", "y=min-cosine:99", "y=min-snr:nan"]
)
def test_a_senseless_tolerance_is_refused(text: str) -> None:
    with pytest.raises(UserError):
        parse_criteria(tolerances=[text])


def test_names_must_be_the_models() -> None:
    check_names(parse_criteria(tolerances=["y=atol:1"], mask="x"), ["x"], ["y"])
    with pytest.raises(UserError, match=r"tolerance for 'x', but the model's outputs are: y, z\."):
        check_names(parse_criteria(tolerances=["x=atol:1"]), ["x"], ["y", "z"])
    with pytest.raises(UserError, match=r"mask is 'y', but the model's inputs are: none\."):
        check_names(parse_criteria(mask="y"), [], ["y"])


@pytest.mark.parametrize(
    ("text", "against"),
    [
        ("reference", Against()),
        ("unoptimized", Against(kind="unoptimized")),
        ("fp32.onnx", Against(kind="model", name="fp32.onnx")),
        ("backend:onnxruntime:cuda:1", Against(kind="backend", name="onnxruntime", device="cuda:1")),
        ("revision:main~3", Against(kind="revision", name="main~3")),
    ],
)
def test_each_kind_of_reference(text: str, against: Against) -> None:
    assert parse_against(text) == (against, Path(text) if against.kind == "model" else None)
    assert written_against(against) == text


@pytest.mark.parametrize("text", ["", "float32", "backend", "backend:a b", "revision:", "reference:1"])
def test_an_unknown_reference_is_refused(text: str) -> None:
    with pytest.raises(UserError):
        parse_against(text)


def test_shapes_and_inputs() -> None:
    assert parse_shapes(["ids=1x128", "batch=4"]) == {"ids": (1, 128), "batch": (4,)}
    assert parse_inputs(["all.npz", "ids=a.npy"]) == [Path("all.npz"), ("ids", Path("a.npy"))]
    with pytest.raises(UserError, match="INPUT=1x128"):
        parse_shapes(["ids=1x-1"])
