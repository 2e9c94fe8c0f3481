"""Gives a model expected outputs from onnx's reference, on random inputs if it came with none.

The tracker calls only `check_completable`. The rest runs in a child of `experimenter.make_reference`:

runner: {"source": the model's file, "result": the file for the bundle}
child:  {"origin": how the outputs were made} or {"problem": why they were not}
"""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from workers.bundles import BundleError, OnnxBundle, Source, check_generable, input_choices, read_unfinished
from workers.experiments.model import ModelWithInputs, Values, magnitude, nodes_within, rounding_noise
from workers.harness.channel import Channel, describe_error
from workers.protocol import ONNX_ATOL

RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}


class CannotCompleteError(Exception):
    """Why no reference result can be made, as a clause."""


def check_completable(model: onnx.ModelProto, has_inputs: bool) -> None:
    """Refuses a model that can be given no reference result, as far as that shows without evaluating it."""
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    if random := RANDOM.intersection(node.op_type for node in nodes_within(nodes)):
        raise CannotCompleteError(f"{min(random)} gives other numbers on every backend")
    try:
        if not has_inputs:
            check_generable(model)
    except BundleError as error:
        raise CannotCompleteError(str(error)[0].lower() + str(error)[1:].rstrip(".")) from None


def main() -> None:
    channel = Channel()
    request = channel.receive() or {}
    try:
        bundle, origin = make_bundle(Path(request["source"]))
    except (BundleError, CannotCompleteError) as error:
        channel.send(problem=" ".join(str(error).split()).rstrip("."))
    else:
        Path(request["result"]).write_bytes(bundle.content)
        channel.send(origin=origin)


def make_bundle(source: Source) -> tuple[OnnxBundle, str]:
    case = read_unfinished(source)
    model, tolerances = case.model, case.tolerances
    generated = (([inputs], words) for inputs, words in input_choices(model))
    choices = iter([(case.data_sets, case.inputs)]) if case.data_sets else generated
    fed, expected, inputs = _first_that_suits(model, choices)
    bundle = fed.pack(expected, {"atol": _atol(expected)} | tolerances)
    return bundle, f"computed by the reference evaluator of onnx {onnx.__version__}, from {inputs}"


def _first_that_suits(
    model: onnx.ModelProto, choices: Iterator[tuple[list[Values], str]]
) -> tuple[ModelWithInputs, list[list[Any]], str]:
    """Inputs that lead to no NaN and no division by zero are best. Failing that, any that the reference takes."""
    usable, problem = None, ""
    for data_sets, description in choices:
        fed = ModelWithInputs(model, data_sets)
        try:
            with warnings.catch_warnings(record=True) as caught, np.errstate(over="ignore", under="ignore"):
                warnings.simplefilter("always", RuntimeWarning)
                found = fed, fed.evaluate(), description
        except Exception as error:  # each operator has its own ways to refuse
            problem = problem or describe_error(error)["reason"][:200]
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
    return max(float(f"{min(filter(None, noises), default=0):.0e}"), ONNX_ATOL)


if __name__ == "__main__":
    main()
