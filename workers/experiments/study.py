"""Looks for the cause of one failure: the first node that diverges, a minimal model, and ignored attributes.

It runs in a child of `experimenter.Experimenter`, which it asks for whatever needs the backend:

runner: {"path", "scratch", "rtol", "atol", "failure"}
child:  {"found": fields of Findings}, or {"trial"} once a bundle is at `scratch`, any number of times; then {"done"}
runner: {"result": fields of a Result}, after each trial
"""

import base64
import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import onnx

from workers.bundles import BundleError
from workers.experiments.model import ModelWithInputs, magnitude, nodes_within, rounding_noise
from workers.experiments.reduction import Cutter, Nodes, first_diverging, shrink
from workers.harness.channel import Channel
from workers.harness.inputs import to_arrays
from workers.harness.onnx_case import Case

Fields = dict[str, Any]
Attribute = tuple[str, str]  # the operator and the attribute's name

NUMERICAL = ("mismatch", "shape")
LARGEST_MINIMAL_BYTES = 8 * 2**20  # it travels inside a result
MARGIN = 10  # a cut fails if its error is this many times what rounding explains, or 1/MARGIN of the whole model's


def main() -> None:
    channel = Channel()
    warnings.simplefilter("ignore")
    for request in iter(channel.receive, None):
        run = partial(_ask_runner, channel, Path(request.pop("scratch")))
        for found in Study(**request, run=run).findings():
            channel.send(found=found)
        channel.send(done=True)


def _ask_runner(channel: Channel, scratch: Path, bundle: bytes) -> Fields:
    scratch.write_bytes(bundle)
    channel.send(trial=True)
    reply = channel.receive()
    if reply is None:
        raise SystemExit
    result: Fields = reply["result"]
    return result


class Study:
    def __init__(self, path: str, rtol: float, atol: float, failure: Fields, run: Callable[[bytes], Fields]) -> None:
        """`failure` is how the case fails on the backend, and `run` tries a bundle there."""
        self._case = Case(path)
        self._model = onnx.ModelProto.FromString(self._case.model)
        self._whole = ModelWithInputs(self._model, [to_arrays(inputs) for _, inputs, _ in self._case.data_sets])
        self._tolerances = {"rtol": rtol, "atol": atol}
        self._failure, self._run = failure, run
        self._suspects: Nodes = tuple(range(len(self._model.graph.node)))

    def findings(self) -> Iterator[Fields]:
        """Fields of the protocol's Findings, each as soon as it is known, since time may run out."""
        count, numerical = len(self._suspects), self._failure["outcome"] in NUMERICAL
        yield {"nodes": count}
        if count < 2 and not (numerical and _attributes_of(self._model, self._suspects)):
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
                ignored = self._ignored_attributes()
                yield {"attributes": [{"operator": operator, "name": name} for operator, name in ignored]}

    def _fits_the_case(self, results: list[list[Any]]) -> bool:
        return bool(self._case.judge(results, self._tolerances["rtol"], self._tolerances["atol"])["outcome"] == "pass")

    def _ignored_attributes(self) -> Iterator[Attribute]:
        """The backend gets the model as it is, with the outputs of a copy as the expected ones."""
        for attribute in _attributes_of(self._model, self._suspects):
            for changed in _copies_without(self._model, attribute, self._suspects):
                results = _evaluate(ModelWithInputs(changed, self._whole.data_sets))
                if results and not self._fits_the_case(results) and self._try(self._whole, results) == "pass":
                    yield attribute
                    break

    def _try(self, fed: ModelWithInputs, expected: list[list[Any]]) -> str:
        try:
            return str(self._run(fed.pack(expected).content)["outcome"])
        except BundleError:
            return ""

    def _reduce(self, expected: list[list[Any]]) -> Iterator[Fields]:
        everything, graph = self._suspects, self._model.graph
        for inputs, outputs in zip(self._whole.data_sets, expected, strict=True):
            cutter = Cutter(self._model, inputs)
            whole = self._run(ModelWithInputs(self._model, [inputs]).pack([outputs]).content)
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
            fed, outputs = cutter.cut(kept)
            bundle = fed.pack([outputs], self._tolerances)
            content = bundle.content if len(bundle.content) <= LARGEST_MINIMAL_BYTES else b""
            minimal = {"nodes": len(kept), "operators": bundle.operators, "bundle": base64.b64encode(content).decode()}
            if kept != everything:
                yield {"minimal": minimal}

    def _still_fails(self, cutter: Cutter, whole_error: float, kept: Nodes) -> bool:
        """Whether the cut fails in the same way. It may instead be invalid, or out of tolerance by rounding alone."""
        try:
            fed, outputs = cutter.cut(kept)
            bundle = fed.pack([outputs])
        except (BundleError, AttributeError, ValueError):  # it has no output, or ends at a map or an optional
            return False
        result = self._run(bundle.content)
        if self._failure["outcome"] not in NUMERICAL:
            return _signature(result) == _signature(self._failure)
        errors = _errors(result, fed.model.graph.output, outputs)
        return any(error > min(noise * MARGIN, whole_error / MARGIN) for error, noise in errors)


def _evaluate(fed: ModelWithInputs) -> list[list[Any]] | None:
    try:
        return fed.evaluate()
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


def _attributes_of(model: onnx.ModelProto, suspects: Sequence[int]) -> list[Attribute]:
    nodes = (node for node in _nodes(model, suspects) if node.op_type != "Constant")
    return sorted({(node.op_type, attribute.name) for node in nodes for attribute in node.attribute})


def _copies_without(model: onnx.ModelProto, attribute: Attribute, suspects: Nodes) -> Iterator[onnx.ModelProto]:
    """A backend may ignore it on every node of that operator, or only on those under suspicion."""
    operator, name = attribute
    dropped_before = 0
    for scope in (range(len(model.graph.node)), suspects):
        changed = onnx.ModelProto()
        changed.CopyFrom(model)
        nodes = [node for node in _nodes(changed, scope) if node.op_type == operator]
        dropped = [(node, each) for node in nodes for each in node.attribute if each.name == name]
        for node, each in dropped:
            node.attribute.remove(each)
        if len(dropped) != dropped_before:
            yield changed
        dropped_before = len(dropped)


def _nodes(model: onnx.ModelProto, chosen: Sequence[int]) -> Iterator[onnx.NodeProto]:
    in_functions = [node for function in model.functions for node in function.node]
    return nodes_within([*(model.graph.node[index] for index in chosen), *in_functions])


if __name__ == "__main__":
    main()
