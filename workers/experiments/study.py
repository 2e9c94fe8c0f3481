"""The experiments on one failure that need the reference."""

import base64
import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import onnx

from workers.bundles import BundleError
from workers.experiments.attributes import attributes_of, without
from workers.experiments.cutting import Cutter
from workers.experiments.reduction import Nodes, first_diverging, shrink
from workers.experiments.specimen import Specimen, magnitude, rounding_noise
from workers.harness.backends._with_onnx import to_arrays
from workers.harness.onnx_case import Case

Fields = dict[str, Any]

NUMERICAL = ("mismatch", "shape")
LARGEST_MINIMAL_BYTES = 8 * 2**20  # it travels inside a result
MARGIN = 10


class Study:
    def __init__(self, path: str, rtol: float, atol: float, failure: Fields, run: Callable[[bytes], Fields]) -> None:
        """`failure` is how the case fails on the backend, and `run` tries a bundle there."""
        self._case = Case(path)
        self._model = onnx.ModelProto.FromString(self._case.model)
        self._whole = Specimen(self._model, [to_arrays(inputs) for _, inputs, _ in self._case.data_sets])
        self._tolerances = {"rtol": rtol, "atol": atol}
        self._failure, self._run = failure, run
        self._suspects: Nodes = tuple(range(len(self._model.graph.node)))

    def findings(self) -> Iterator[Fields]:
        """Fields of the protocol's Findings, each as soon as it is known, since time may run out."""
        count, numerical = len(self._suspects), self._failure["outcome"] in NUMERICAL
        yield {"nodes": count}
        if count < 2 and not (numerical and attributes_of(self._model, self._suspects)):
            return
        expected = _evaluate(self._whole)
        if expected is None:
            yield {"obstacle": "onnx's reference cannot run the model"}
        elif not self._fits_the_case(expected):
            yield {"obstacle": "onnx's reference disagrees with the expected outputs"}
        else:
            if count > 1:
                yield from self._reduce(expected)
            if numerical:
                yield {"attributes": [{"operator": operator, "name": name} for operator, name in self._ignored()]}

    def _fits_the_case(self, results: list[list[Any]]) -> bool:
        return bool(self._case.judge(results, **self._tolerances)["outcome"] == "pass")

    def _ignored(self) -> Iterator[tuple[str, str]]:
        """The backend gets the model as it is, with the outputs of a copy as the expected ones."""
        for attribute in attributes_of(self._model, self._suspects):
            for changed in without(self._model, attribute, self._suspects):
                results = _evaluate(Specimen(changed, self._whole.data_sets))
                if results and not self._fits_the_case(results) and self._try(self._whole, results) == "pass":
                    yield attribute
                    break

    def _try(self, specimen: Specimen, expected: list[list[Any]]) -> str:
        try:
            return str(self._run(specimen.pack(expected).content)["outcome"])
        except BundleError:
            return ""

    def _reduce(self, expected: list[list[Any]]) -> Iterator[Fields]:
        everything, graph = self._suspects, self._model.graph
        for inputs, outputs in zip(self._whole.data_sets, expected, strict=True):
            cutter = Cutter(self._model, inputs)
            whole = self._run(Specimen(self._model, [inputs]).pack([outputs]).content)
            error = max((error for error, _ in _errors(whole, graph.output, outputs)), default=math.inf)
            fails = cache(partial(self._still_fails, cutter, error))
            if fails(everything):
                break
        else:
            yield {"obstacle": "the failure goes away when the model is rebuilt with fixed shapes"}
            return
        last = first_diverging(len(everything), fails)
        node = graph.node[last]
        yield {"first_diverging": {"index": last, "operator": node.op_type, "name": node.name or node.output[0]}}
        for kept in shrink(last, fails):
            self._suspects = kept
            specimen, outputs = cutter.cut(kept)
            bundle = specimen.pack([outputs], self._tolerances)
            content = bundle.content if len(bundle.content) <= LARGEST_MINIMAL_BYTES else b""
            minimal = {"nodes": len(kept), "operators": bundle.operators, "bundle": base64.b64encode(content).decode()}
            if kept != everything:
                yield {"minimal": minimal}

    def _still_fails(self, cutter: Cutter, whole_error: float, kept: Nodes) -> bool:
        """In the same way: a cut may be invalid, and rounding alone may put a tensor within out of tolerance."""
        try:
            specimen, outputs = cutter.cut(kept)
            bundle = specimen.pack([outputs])
        except (BundleError, AttributeError, ValueError):  # it has no output, or ends at a map or an optional
            return False
        result = self._run(bundle.content)
        if self._failure["outcome"] not in NUMERICAL:
            return _signature(result) == _signature(self._failure)
        errors = _errors(result, specimen.model.graph.output, outputs)
        return any(error > min(noise * MARGIN, whole_error / MARGIN) for error, noise in errors)


def _evaluate(specimen: Specimen) -> list[list[Any]] | None:
    try:
        return specimen.evaluate()
    except Exception:  # each operator has its own ways to refuse
        return None


def _errors(
    result: Fields, declared: Sequence[onnx.ValueInfoProto], expected: list[Any]
) -> Iterator[tuple[float, float]]:
    """For each wrong output: its error, and the error that rounding could explain, as shares of its magnitude."""
    by_name = {output.name: value for output, value in zip(declared, expected, strict=True)}
    for output in result.get("outputs", []):
        if output["outcome"] != "pass":
            value, figures = by_name.get(output["name"]), output["figures"]
            size = magnitude(value)
            measurable = size and figures and math.isfinite(figures["tolerance_used"] or math.inf)
            yield figures["max_abs_diff"] / size if measurable else math.inf, rounding_noise(value)


def _signature(result: Fields) -> tuple[str, str]:
    return result["outcome"], re.sub(r"0x[0-9a-f]+|\d+", "", result.get("reason", ""))[:300]
