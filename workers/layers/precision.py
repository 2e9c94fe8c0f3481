"""How exact a part of a model can be, given the types in which it stores and computes its numbers."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx

from workers.layers.graph import CONVERSIONS, is_quantised
from workers.layers.numbers import FloatType, float_type, share, widened
from workers.layers.pairs import Pairs, Part
from workers.layers.running import Model

SINGLE = 2.0**-24  # float32's rounding; kernels keep their sums in that type, or a better one
TERMS = 1024  # roundings that a kernel's sums and polynomials may gather, unless its shapes show more
COARSEST = 0.25  # a quantisation that leaves less than two steps of a tensor explains nothing
QUANTISED = {"int8", "uint8", "int4", "uint4"}
DECIDING = {"ArgMax", "ArgMin", "TopK", "Hardmax", "MaxPool", "Cast", "Round", "Floor", "Ceil", "Sign"}
DECIDING |= {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}


class Precision(NamedTuple):
    rounding: float  # the relative error that one number may have
    smallest: float  # the absolute one, near zero
    name: str  # of the type that sets it
    is_quantised: bool = False
    clips: bool = False  # values beyond a calibrated range saturate
    is_exact: bool = False  # it only compares or picks, and both sides have the same numbers, so even ties must agree


class Precisions:
    def __init__(self, pairs: Pairs) -> None:
        self._pairs = pairs
        self._working = {model: _working_types(model) for model in (pairs.subject, pairs.reference)}

    def of(self, part: Part) -> Precision:
        """That of the coarser side. Errors of separate roundings add up as their squares do."""
        subject, reference, other = self._pairs.subject, self._pairs.reference, self._pairs.counterpart(part)
        ours, theirs = self._pairs.nodes(part), reference.graph.cone(other.outputs, other.given)
        types = set(self._types(subject, ours)), set(self._types(reference, theirs))
        coarsest = max(types[0] | types[1], key=lambda each: each.rounding, default=FloatType("its type", 0, 0, 0))
        steps = max(_steps(subject, ours), _steps(reference, theirs))
        working = min(coarsest.rounding, SINGLE) * math.sqrt(max(TERMS, _terms(subject, ours)))
        rounding = math.hypot(coarsest.rounding, working) * math.sqrt(steps)
        quantisers = _quantisers(subject, ours), _quantisers(reference, theirs)
        operators = [Counter(node.op_type for node in nodes) for nodes in quantisers]
        if operators[0] != operators[1]:  # or else both sides lose the same
            noises = [*_quantisation(subject, quantisers[0]), *_quantisation(reference, quantisers[1])]
            if noises:
                clips = any("QuantizeLinear" in each for each in operators)
                return Precision(math.hypot(rounding, *noises), coarsest.smallest, "quantisation", True, clips)
        decides = len(ours) == 1 and subject.graph.nodes[ours[0]].op_type in DECIDING
        return Precision(rounding, coarsest.smallest, coarsest.name, is_exact=decides and types[0] == types[1])

    def _types(self, model: Model, nodes: list[int]) -> Iterator[FloatType]:
        made = (name for index in nodes for name in model.graph.nodes[index].output)
        names = (name for name in (*model.graph.taken_by(nodes), *made) if _is_known(model, name))
        return (kind for name in names if (kind := float_type(model.dtype(name))) and kind in self._working[model])


def _is_known(model: Model, name: str) -> bool:
    return name in model.values or name in model.graph.constants


def _working_types(model: Model) -> set[FloatType | None]:
    """A cast to a type in which nothing is computed or stored, and back, only loses digits. No type explains that."""
    graph = model.graph
    computed = [name for name in graph.tensors if graph.maker(name).op_type not in ("Cast", "CastLike")]
    names = (*graph.inputs, *graph.outputs, *graph.constants, *computed)
    return {float_type(model.dtype(name)) for name in names if _is_known(model, name)}


def _steps(model: Model, nodes: list[int]) -> int:
    """How many results are rounded, one after another."""
    count = 0
    for node in (model.graph.nodes[index] for index in nodes):
        inside = sum(each.op_type not in (*CONVERSIONS, "Constant") for each in model.graph.within(node))
        count += inside * _turns(model, node)
    return max(count, 1)


def _turns(model: Model, node: onnx.NodeProto) -> int:
    """At most, for a node that repeats itself."""
    if node.op_type in ("RNN", "GRU", "LSTM"):
        layout = next((each.i for each in node.attribute if each.name == "layout"), 0)
        return int(getattr(model.values.outlines.get(node.input[0]), "shape", (1, 1))[layout])
    if node.op_type not in ("Loop", "Scan"):
        return 1
    if (
        node.op_type == "Loop"
        and _is_known(model, node.input[0])
        and 0 < (trips := model.sample(node.input[0])[0]) < 1e4
    ):
        return int(trips)
    outlines = (model.values.outlines.get(name) for name in (*node.input, *node.output))
    return max((length for each in outlines for length in getattr(each, "shape", ())), default=1)


def _terms(model: Model, nodes: list[int]) -> float:
    """How many elements are summed into one."""
    read, made = (
        max((getattr(model.values.outlines.get(name), "size", 0) for name in names), default=0)
        for names in (model.graph.taken_by(nodes), model.graph.nodes[nodes[-1]].output if nodes else [])
    )
    return read / made if made else 0


def _quantisers(model: Model, nodes: list[int]) -> list[onnx.NodeProto]:
    return [node for index in nodes if is_quantised(node := model.graph.nodes[index])]


def _quantisation(model: Model, nodes: list[onnx.NodeProto]) -> Iterator[float]:
    """For each quantised tensor that these nodes read: half a step, as a share of the tensor's spread."""
    for node in nodes:
        bits = next((each.i for each in node.attribute if each.name == "bits"), 8)  # packed in bytes
        for position, name in enumerate(node.input):
            if not _is_known(model, name) or (dtype := model.dtype(name)) is None:
                continue
            is_fused_input = position == 0 and node.op_type.startswith("DynamicQuantize") and len(node.input) > 1
            if dtype.name in QUANTISED or is_fused_input:
                array = model.values[name] if name in model.values else model.constant(name)
                if array.size > 1 and (position == 0 or array.ndim > 1):  # or it is a zero point
                    step = float(np.ptp(array)) / 255 if is_fused_input else 2 ** (8 - bits)
                    some = array.reshape(-1)[:: array.size // 2**18 | 1]
                    yield min(COARSEST, share(step / 2, float(widened(some).std())))
