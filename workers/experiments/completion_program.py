"""The child of `completion`. The bundle goes back in the file `result`."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from workers.bundles import BundleError, OnnxBundle, read_unfinished
from workers.bundles.files import Files, source_files
from workers.experiments.seeding import SEED, CannotCompleteError, seeded_inputs
from workers.experiments.specimen import Specimen, Values, magnitude, rounding_noise
from workers.harness.channel import Channel
from workers.harness.process import describe
from workers.runs.models import DEFAULT_ATOL


def main() -> None:
    channel = Channel()
    request = channel.receive() or {}
    try:
        bundle, origin = make_bundle(source_files(Path(request["source"])))
    except (BundleError, CannotCompleteError) as error:
        channel.send(problem=" ".join(str(error).split()).rstrip("."))
    else:
        Path(request["result"]).write_bytes(bundle.content)
        channel.send(origin=origin)


def make_bundle(files: Files) -> tuple[OnnxBundle, str]:
    model, data_sets, tolerances = read_unfinished(files)
    choices = iter([(data_sets, "the given inputs")]) if data_sets else _seeded(model)
    specimen, expected, inputs = _first_that_suits(model, choices)
    bundle = specimen.pack(expected, {"atol": _atol(expected)} | tolerances)
    return bundle, f"computed by the reference evaluator of onnx {onnx.__version__}, from {inputs}"


def _seeded(model: onnx.ModelProto) -> Iterator[tuple[list[Values], str]]:
    for inputs, manner in seeded_inputs(model.graph):
        yield [inputs], f"random inputs with seed {SEED}{manner}" if inputs else "the model alone"


def _first_that_suits(
    model: onnx.ModelProto, choices: Iterator[tuple[list[Values], str]]
) -> tuple[Specimen, list[list[Any]], str]:
    """Inputs that lead to no NaN and no division by zero are best. Failing that, any that the reference takes."""
    usable, problem = None, ""
    for data_sets, description in choices:
        specimen = Specimen(model, data_sets)
        try:
            with warnings.catch_warnings(record=True) as caught, np.errstate(over="ignore", under="ignore"):
                warnings.simplefilter("always", RuntimeWarning)
                found = specimen, specimen.evaluate(), description
        except Exception as error:  # each operator has its own ways to refuse
            problem = problem or describe(error)["reason"][:200]
            continue
        if not any(warning.category is RuntimeWarning for warning in caught):
            return found
        usable = usable or found
    if usable is None:
        raise CannotCompleteError(f"onnx's reference cannot run it ({problem})")
    return usable


def _atol(expected: list[list[Any]]) -> float:
    """Random data has sums that nearly cancel, and ONNX's usual atol would fail a sound backend on those."""
    noises = [rounding_noise(value) * magnitude(value) for outputs in expected for value in outputs]
    return max(float(f"{min(filter(None, noises), default=0):.0e}"), DEFAULT_ATOL)


if __name__ == "__main__":
    main()
