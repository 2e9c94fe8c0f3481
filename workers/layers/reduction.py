"""Writes a failing part as a case that stands alone, and checks that it still fails."""

import json
import shutil
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import onnx
from onnx import helper, numpy_helper

from workers.bundles.protos import encode_value
from workers.harness.judging import judge
from workers.harness.onnx_case import MODEL, REFERENCE_MODEL, SETTINGS
from workers.layers.graph import rename_reads
from workers.layers.numbers import as_array, differences, is_float, widened
from workers.layers.own_error import ALL, ONE, OwnError
from workers.layers.pairs import Pairs, Part
from workers.layers.reach import fails
from workers.layers.running import Model
from workers.layers.search import signature
from workers.layers.storage import gather_weights
from workers.protocol import ONNX_ATOL, ONNX_RTOL
from workers.shared.sides import RunError, Tensors

MOST_INLINE = 256 * 2**20  # bytes of weights

Tolerance = dict[str, float]


def write_case(pairs: Pairs, part: Part, wrong: dict[str, OwnError] | RunError, folder: Path) -> dict[str, Any] | None:
    """`wrong` is how the part fails. Gives the fields of the protocol's Minimal, or None and writes nothing."""
    subject, draft = pairs.subject, pairs.subject.folder / uuid4().hex
    model, inputs = subject.graph.cut(part.outputs, part.given, pairs.feed)
    expected = {name: pairs.expected(name) for name in part.outputs}
    for output in model.graph.output:
        output.CopyFrom(subject.graph.declare(output.name, pairs.feed(output.name)))
    path = _save(subject, model, draft / MODEL)
    try:
        if pairs.has_two_models:
            other = _save(pairs.reference, _counterpart(pairs, part, model, inputs), draft / REFERENCE_MODEL)
            pairs.reference.side.evaluate(other, inputs)
    except RunError:
        shutil.rmtree(draft / Path(REFERENCE_MODEL).parent)
    expected = {name: _as_expected(value, subject.dtype(name)) for name, value in expected.items()}
    tolerance = _failing_tolerance(subject, path, inputs, expected, wrong)
    if tolerance is None:
        return None
    (draft / SETTINGS).write_text(json.dumps(tolerance))
    data_set = draft / "test_data_set_0"
    data_set.mkdir()
    for role, declared, values in (("input", model.graph.input, inputs), ("output", model.graph.output, expected)):
        for number, each in enumerate(declared):
            (data_set / f"{role}_{number}.pb").write_bytes(encode_value(each, values[each.name]))
    shutil.copytree(draft, folder, dirs_exist_ok=True)
    operators = {inner.op_type for node in model.graph.node for inner in subject.graph.within(node)}
    return {"nodes": len(model.graph.node), "operators": sorted(operators)}


def _save(source: Model, model: onnx.ModelProto, path: Path) -> Path:
    path.parent.mkdir(parents=True)
    model.graph.name, model.producer_name = "minimal", "allclose"
    gather_weights(model, source.folder, path.parent, MOST_INLINE)
    path.write_bytes(model.SerializeToString())
    return path


def _counterpart(pairs: Pairs, part: Part, cut: onnx.ModelProto, inputs: Tensors) -> onnx.ModelProto:
    """The reference's nodes for the same job, with the cut's inputs and outputs. All else that they read is fixed."""
    reference, other = pairs.reference, pairs.counterpart(part)
    sources = {pairs.partners.get(name, name): name for name in inputs}
    computed = [name for name in other.outputs if name not in sources]
    model, feeds = reference.graph.cut(computed, other.given, reference.values.__getitem__)
    graph = model.graph
    # Its own names may mean other tensors in the cut, so they all get a prefix.
    own = {
        *feeds,
        *(tensor.name for tensor in graph.initializer),
        *(name for node in graph.node for name in node.output),
    }
    renamed = {name: f"reference/{name}" for name in (*own, *sources) if name}
    for node in graph.node:
        rename_reads(node, renamed)
        node.output[:] = [renamed.get(name, name) for name in node.output]
    for tensor in graph.initializer:
        tensor.name = renamed[tensor.name]
    graph.initializer.extend(
        numpy_helper.from_array(feeds[name], renamed[name]) for name in feeds if name not in sources
    )
    held = {tensor.name for tensor in graph.initializer}
    nodes = [
        _conversion(name, renamed[theirs], inputs[name], reference.values[theirs])
        for theirs, name in sources.items()
        if theirs in reference.values and renamed[theirs] not in held
    ]
    nodes += [
        *graph.node,
        *(helper.make_node("Identity", [renamed[pairs.partners[name]]], [name]) for name in part.outputs),
    ]
    outputs = [reference.graph.declare(name, pairs.expected(name)) for name in part.outputs]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, cut.graph.input, outputs, graph.initializer))
    return model


def _conversion(source: str, target: str, value: Any, wanted: Any) -> onnx.NodeProto:
    if isinstance(value, np.ndarray) and value.dtype != wanted.dtype:
        return helper.make_node("Cast", [source], [target], to=helper.np_dtype_to_tensor_dtype(wanted.dtype))
    return helper.make_node("Identity", [source], [target])


def _as_expected(value: Any, dtype: np.dtype[Any] | None) -> Any:
    """In the subject's type, as ONNX's test data has it, or in double precision if that type would overflow."""
    if dtype is None or not isinstance(value, np.ndarray):
        return value
    narrow = value.astype(dtype)
    return value.astype(np.float64) if is_float(value) and (np.isinf(narrow) != np.isinf(value)).any() else narrow


def _failing_tolerance(
    subject: Model, path: Path, inputs: Tensors, expected: Tensors, wrong: dict[str, OwnError] | RunError
) -> Tolerance | None:
    """The loosest of a few at which the saved case fails, so that as many right implementations pass as can."""
    try:
        actual = subject.side.evaluate(path, inputs)
    except RunError as error:
        is_same = isinstance(wrong, RunError) and signature(error) == signature(wrong)
        return {"rtol": ONNX_RTOL, "atol": ONNX_ATOL} if is_same else None
    if isinstance(wrong, RunError):
        return None
    rounding, atol = max(each.precision.rounding for each in wrong.values()), max(each.atol for each in wrong.values())
    looser = max(1, ONNX_RTOL / (ONE * rounding)) if rounding else 1
    # An error that is small but everywhere needs a limit between its own peak and that of rounding.
    peak = max(_peak(actual[name], expected[name], ALL * rounding) for name in wrong)
    declared = {name: helper.np_dtype_to_tensor_dtype(value.dtype) for name, value in actual.items() if is_float(value)}
    for limits in ((ONE * rounding * looser, atol * looser), (ONE * rounding, atol), (ALL * rounding, peak / 2)):
        rtol, atol_ = (float(f"{limit:.2g}") for limit in limits)
        if fails(judge(actual, expected, inputs, rtol, atol_, declared=declared, diagnose=False)):
            return {"rtol": rtol, "atol": atol_}
    return None


def _peak(actual: Any, expected: Any, rtol: float) -> float:
    got, wanted = as_array(actual), as_array(expected)
    if got.shape != wanted.shape or not is_float(wanted):
        return 0.0
    apart, sizes = differences(widened(got), widened(wanted))
    return float((apart - rtol * sizes).max(initial=0, where=np.isfinite(apart)))
