"""Gives a model its expected outputs, on random inputs if it came with none.

The tracker and `allclose diff` call its checks. `main` is a program of a `lab`, which `freezing` starts:

runner:  {"case": its folder, "model": the reference's file, "name": of that if it is another, "result", "limits",
          "check": true if the case has its outputs, and the reference is only to be held to them}
program: finds {"origin": how the outputs were made}, or else fields of a Result
"""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import onnx

from workers.bundles import (
    BundleError,
    check_generable,
    finish,
    fit_inputs,
    fit_outputs,
    input_choices,
    read_graph,
    read_unfinished,
)
from workers.bundles.signatures import dtype_of
from workers.experiments.evaluating import Fields, ask_for_side
from workers.harness.channel import Channel
from workers.harness.inputs import to_arrays
from workers.harness.judging import judge
from workers.harness.onnx_case import MODEL, Case
from workers.harness.summary import figures_line
from workers.layers.graph import nodes_within
from workers.protocol import FAILURES, ONNX_ATOL, ONNX_RTOL, Outcome
from workers.shared.sides import RunError, Side, Tensors

SIDE = "reference"
RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
NOISY_DIGITS = 0.3  # the share of a type's digits that rounding may spoil in a whole model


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
        raise CannotCompleteError(_clause(error)) from None


def why_unusable(outputs: Tensors) -> str:
    """Why a reference's outputs cannot be the expected ones, as a clause. Empty if they can."""
    for name, value in outputs.items():
        if _noise(getattr(value, "dtype", None)) and value.size and np.isnan(value).all():
            return f"its output {name} is NaN everywhere"
    return ""


def default_atol(model: onnx.ModelProto, expected: Iterable[Tensors]) -> float:
    """Some sums nearly cancel, and ONNX's usual atol would fail a sound backend on those. The finest output decides."""
    declared = {output.name: dtype_of(output) for output in model.graph.output}
    noises = []
    for name, value in (item for outputs in expected for item in outputs.items()):
        if isinstance(value, np.ndarray) and name in declared and (noise := _noise(declared[name] or value.dtype)):
            sizes = np.abs(value)
            noises.append(noise * float(sizes.max(initial=0, where=np.isfinite(sizes))))
    return float(f"{min(filter(None, noises), default=ONNX_ATOL):.0e}")


def main() -> None:
    channel = Channel()
    request = channel.receive() or {}
    try:
        found = _check_outputs(channel, request) if request["check"] else {"origin": _make_outputs(channel, request)}
    except RunError as error:
        found = {"outcome": error.outcome, "reason": str(error), "log": error.log}
    except BundleError as error:
        found = {"outcome": Outcome.UNSUPPORTED, "reason": _clause(error)}
    channel.send(found=found)
    channel.send(done=True)


def _make_outputs(channel: Channel, request: Fields) -> str:
    folder = Path(request["case"])
    case = read_unfinished(folder)
    side = ask_for_side(channel, SIDE, Path(request["model"]), Path(request["scratch"]))
    reference = _Reference(side, case.model, request["name"])
    generated = (([inputs], words) for inputs, words in input_choices(case.model))
    chosen = reference.first_that_suits([(case.data_sets, case.inputs)] if case.data_sets else generated)
    tolerances = {"atol": default_atol(case.model, chosen.expected)} | case.tolerances
    channel.send(restart=SIDE)
    reference.check_steady(chosen, {"rtol": ONNX_RTOL} | tolerances | request["limits"])
    finish(folder, chosen.expected, Path(request["result"]), chosen.data_sets, tolerances)
    return f"computed by {reference.description}, from {chosen.words}"


def _check_outputs(channel: Channel, request: Fields) -> Fields:
    folder = Path(request["case"])
    side = ask_for_side(channel, SIDE, Path(request["model"]), Path(request["scratch"]))
    reference = _Reference(side, read_graph(folder / MODEL), request["name"])
    for _, inputs, expected in Case(folder).data_sets:
        found = reference.compare(to_arrays(inputs), to_arrays(dict(expected)), request["limits"])
        if found["outcome"] != Outcome.PASS:
            break
    return {name: found[name] for name in ("outcome", "figures", "reason")}


class _Answer(NamedTuple):
    data_sets: list[Tensors]
    words: str  # where those inputs came from
    expected: list[Tensors]


class _Reference:
    """Its RunErrors are `unsupported`, with a clause that names it, unless the machine is at fault."""

    def __init__(self, side: Side, subject: onnx.ModelProto, other_model: str) -> None:
        self.description = f"{side.description}, running {other_model}" if other_model else side.description
        self._side, self._subject = side, subject
        self._model = read_graph(side.model) if other_model else subject

    def first_that_suits(self, choices: Iterable[tuple[list[Tensors], str]]) -> _Answer:
        """Inputs that lead to no NaN and no division by zero are best. Failing that, any that give usable outputs."""
        usable, refusal = None, None
        for data_sets, words in choices:
            try:
                runs = [(self._run(inputs), getattr(self._side.evaluate, "warned", False)) for inputs in data_sets]
            except RunError as error:
                refusal = refusal or self._cannot_run(error)
                if error.outcome in (Outcome.ERROR, Outcome.CRASH):  # other inputs may do
                    continue
                break
            answer = _Answer(data_sets, words, [outputs for outputs, _ in runs])
            if why := next(filter(None, map(why_unusable, answer.expected)), ""):
                refusal = refusal or RunError(Outcome.UNSUPPORTED, f"with {self.description} on {words}, {why}")
            elif not any(warned or _has_nan(outputs) for outputs, warned in runs):
                return answer
            else:
                usable = usable or answer
        if usable is None:
            raise refusal or AssertionError("there is always a choice")
        return usable

    def check_steady(self, answer: _Answer, limits: Fields) -> None:
        """A test that its own reference would fail on a second run could never be passed for good."""
        for inputs, expected in zip(answer.data_sets, answer.expected, strict=True):
            again = self.compare(inputs, expected, limits)
            if again["outcome"] in FAILURES:
                figures = figures_line(again["figures"]) if again["figures"] else "other shapes"
                raise RunError(Outcome.UNSUPPORTED, f"{self.description} differs from run to run ({figures})")

    def compare(self, inputs: Tensors, expected: Tensors, limits: Fields) -> Fields:
        try:
            return judge(self._run(inputs), expected, inputs, **limits, diagnose=False)
        except RunError as error:
            raise self._cannot_run(error) from None

    def _run(self, inputs: Tensors) -> Tensors:
        return fit_outputs(self._subject, self._side.evaluate(self._side.model, fit_inputs(self._model, inputs)))

    def _cannot_run(self, error: RunError) -> RunError:
        if error.outcome == Outcome.INCONCLUSIVE:
            return error
        clause = f"{self.description} cannot run it ({str(error).rstrip('.')[:300]})"
        return RunError(Outcome.UNSUPPORTED, clause, error.log)


def _has_nan(outputs: Tensors) -> bool:
    return any(_noise(getattr(value, "dtype", None)) and np.isnan(value).any() for value in outputs.values())


def _noise(dtype: np.dtype[Any] | None) -> float:
    """What share of its magnitude a tensor may be off by through rounding alone. 0 unless it is of floats."""
    try:
        return math.pow(ml_dtypes.finfo(dtype).eps, 1 - NOISY_DIGITS) if dtype else 0.0  # type: ignore[no-untyped-call]
    except ValueError:
        return 0.0


def _clause(error: BundleError) -> str:
    text = " ".join(str(error).split()).rstrip(".")
    return text[0].lower() + text[1:]


if __name__ == "__main__":
    main()
