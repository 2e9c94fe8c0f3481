"""Finds, for tensors of the subject, the reference's tensor that should hold the same numbers.

Names come first. Then pairs spread through nodes that are alike in both models, forwards from the inputs and backwards
from the outputs, so that they close in on a changed node from both ends. Values bridge what fusion has rewritten.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import onnx

from workers.layers.graph import CONVERSIONS, is_quantised
from workers.layers.numbers import Array, float_type, is_float, rms, sample_of, share
from workers.layers.running import Model

COMMUTATIVE = {"Add", "Mul", "Sum", "Max", "Min", "And", "Or", "Xor", "Equal"}
CLIPS = {"Relu", "Clip"}
NEAR = 0.01  # the share by which conversion may change a number; bfloat16 keeps eight bits
NEAR_QUANTISED = 0.1
RELATED = 0.5  # the distance beyond which two tensors have nothing to do with each other

Shape = tuple[int, ...] | None


def match(subject: Model, reference: Model) -> dict[str, str]:
    """In the subject's order. Several of its tensors may have the same partner, as a cast and its input do."""
    matcher = Matcher(subject, reference)
    if subject.graph.model is reference.graph.model:
        return {name: name for name in subject.graph.tensors if matcher.may_pair(name, name)}
    matcher.pair_by_name()
    matcher.spread()
    matcher.pair_by_value()
    matcher.spread()
    partners = matcher.partners
    return {
        name: partners[name] for name in subject.graph.tensors if name in partners and not matcher.is_unclipped(name)
    }


class Matcher:
    def __init__(self, subject: Model, reference: Model) -> None:
        self._subject, self._reference = subject, reference
        self._ours, self._theirs = subject.graph, reference.graph
        ends = (*self._ours.inputs, *self._ours.outputs)
        self.partners = {name: name for name in ends if name in reference.values}
        self._is_quantised = any(map(is_quantised, (*self._ours.nodes, *self._theirs.nodes)))
        self._by_shape: dict[Shape, list[str]] = defaultdict(list)  # the reference's floats, from the last
        self._samples: dict[Shape, Array] = {}  # a row for each of those
        for name in reversed(self._theirs.tensors):
            if (shape := _float_shape(reference, name)) is not None:
                self._by_shape[shape].append(name)

    def may_pair(self, ours: str, theirs: str) -> bool:
        """Both must have been seen, unless the subject does not run at all, and be of one kind."""
        if theirs not in self._reference.values or (self._subject.is_traced and ours not in self._subject.values):
            return False
        one, other = self._subject.dtype(ours), self._reference.dtype(theirs)
        return one is None or other is None or _kind(one) == _kind(other)

    def pair_by_name(self) -> None:
        """Unless the values show that the names are only counters, which mean something else in each model."""
        common = [name for name in self._ours.tensors if self.may_pair(name, name)]
        apart = [name for name in common if self._distance(name, name) > NEAR]
        mistaken = sum(self._nearest(name)[0] < NEAR / 10 for name in apart)
        if mistaken <= max(2, len(common) / 10):
            self.partners.update({name: name for name in common})

    def spread(self) -> None:
        known = 0
        while known != (known := len(self.partners)):
            for index in self._ours.cone(self._ours.outputs):
                self._forwards(self._ours.nodes[index])
            for index in reversed(self._ours.cone(self._ours.outputs)):
                self._backwards(self._ours.nodes[index])

    def pair_by_value(self) -> None:
        """An error seldom shrinks much on its way, so a tensor that is far worse than what follows it is no match."""
        later: dict[str, float] = {}  # the distance of the next pair downstream
        for name in reversed(self._ours.tensors):
            after = (each for index in self._ours.readers.get(name, []) for each in self._ours.nodes[index].output)
            later[name] = max((later[each] for each in after if each in later), default=RELATED)
            if name not in self.partners:
                gap, partner = self._nearest(name)
                if gap < min(RELATED, 10 * later[name] + 1e-6):
                    self.partners[name] = partner
            if name in self.partners and is_float(self._subject.values.outlines.get(name)):
                later[name] = self._distance(name, self.partners[name])

    def is_unclipped(self, name: str) -> bool:
        """Quantisers drop a Relu or Clip, since QuantizeLinear clips too, and give its name to the tensor before it."""
        ours, theirs = self._ours.maker(name).op_type, self._theirs.maker(self.partners[name]).op_type
        return theirs in CLIPS and ours != theirs and self._operators_after(name) == {"QuantizeLinear"}

    def _forwards(self, node: onnx.NodeProto) -> None:
        if all(name in self.partners for name in node.output):
            return
        ours = self._operands(self._subject, node)
        if ours and all(name in self.partners for name in ours):
            wanted = [_unconverted(self._reference, self.partners[name]) for name in ours]
            alike = [other for other in self._readers_of(wanted) if self._are_alike(node, other)]
            taken = set(self.partners.values()) if len(alike) > 1 else set()
            if alike:
                other = min(alike, key=lambda other: other.output[0] in taken)
                self._pair(zip(node.output, other.output, strict=False))
        if (source := _unconverted(self._subject, node.output[0], once=True)) in self.partners:
            self._pair([(node.output[0], self._clipped(node, self.partners[source]))])

    def _clipped(self, conversion: onnx.NodeProto, theirs: str) -> str:
        """The reference's tensor, or the one after it if a quantiser has taken over the Relu or Clip between them."""
        readers = [self._theirs.nodes[index] for index in self._theirs.readers.get(theirs, [])]
        is_dropped = conversion.op_type == "DequantizeLinear" and not CLIPS & self._operators_after(
            conversion.output[0]
        )
        if not (is_dropped and len(readers) == 1 and readers[0].op_type in CLIPS):
            return theirs
        return min(readers[0].output[0], theirs, key=lambda each: self._distance(conversion.output[0], each))

    def _operators_after(self, ours: str) -> set[str]:
        return {self._ours.nodes[index].op_type for index in self._ours.readers.get(ours, [])}

    def _backwards(self, node: onnx.NodeProto) -> None:
        name = next((name for name in node.output if name in self.partners), None)
        ours = self._operands(self._subject, node)
        if name is None or all(each in self.partners for each in ours):
            return
        partner = self.partners[name]
        for other in (self._theirs.maker(partner), self._theirs.maker(_unconverted(self._reference, partner))):
            theirs = self._operands(self._reference, other)
            if len(ours) == len(theirs) and self._are_alike(node, other):
                orders = [theirs, theirs[::-1]] if node.op_type in COMMUTATIVE else [theirs]
                best = max(orders, key=lambda order: sum(map(self._likeness, ours, order)))
                self._pair(zip(ours, best, strict=True))
                return
        self._pair([(_unconverted(self._subject, name, once=True), partner)])

    def _pair(self, pairs: Iterable[tuple[str, str]]) -> None:
        for ours, theirs in pairs:
            if ours not in self.partners and self.may_pair(ours, theirs):
                self.partners[ours] = theirs

    def _likeness(self, ours: str, theirs: str) -> float:
        if ours in self.partners:
            return 4 * (_unconverted(self._reference, self.partners[ours]) == _unconverted(self._reference, theirs))
        is_same_operator = self._ours.maker(ours).op_type == self._theirs.maker(theirs).op_type
        return is_same_operator + 1 / (1 + self._distance(ours, theirs))

    def _readers_of(self, wanted: list[str]) -> Iterator[onnx.NodeProto]:
        """The reference's nodes that take just these tensors, or conversions of them."""
        waiting = wanted[:1]
        while waiting:
            for index in self._theirs.readers.get(waiting.pop(), []):
                node = self._theirs.nodes[index]
                theirs = [_unconverted(self._reference, name) for name in self._operands(self._reference, node)]
                if theirs == wanted or (node.op_type in COMMUTATIVE and theirs == wanted[::-1]):
                    yield node
                if node.op_type in CONVERSIONS:
                    waiting += node.output

    def _operands(self, model: Model, node: onnx.NodeProto) -> list[str]:
        reads = model.graph.reads[model.graph.producer[node.output[0]]] if any(node.output[:1]) else node.input
        return [name for name in reads if name and name not in model.graph.weights]

    def _are_alike(self, ours: onnx.NodeProto, theirs: onnx.NodeProto) -> bool:
        return are_alike(self._subject, ours, self._reference, theirs)

    def _distance(self, ours: str, theirs: str) -> float:
        if (shape := _float_shape(self._subject, ours)) is None or shape != _float_shape(self._reference, theirs):
            return math.inf
        expected = self._reference.sample(theirs)
        return share(rms(self._subject.sample(ours) - expected), rms(expected))

    def _nearest(self, ours: str) -> tuple[float, str]:
        """Among equals, the last of the same operator. A tensor of one or two values looks like too many others."""
        shape = _float_shape(self._subject, ours)
        if shape not in self._by_shape or len(np.unique(sample := self._subject.sample(ours))) < 3:
            return math.inf, ""
        names = self._by_shape[shape]
        if shape not in self._samples:
            self._samples[shape] = np.stack([self._reference.sample(name) for name in names])
        gaps = np.square(self._samples[shape] - sample).sum(axis=1)
        equals, operator = (
            [names[index] for index in np.flatnonzero(gaps == gaps.min())],
            self._ours.maker(ours).op_type,
        )
        best = max(equals, key=lambda name: self._theirs.maker(name).op_type == operator)
        rivals = gaps[np.square(self._samples[shape] - self._reference.sample(best)).any(axis=1)]
        # Quantisation's noise may be as large as what a node does, so there the nearest must be twice as near.
        is_unsure = self._is_quantised and 4 * gaps.min() >= rivals.min(initial=math.inf)
        return math.inf if is_unsure else self._distance(ours, best), best


def _float_shape(model: Model, name: str) -> Shape:
    return model.values.outlines[name].shape if is_float(model.values.outlines.get(name)) else None


def are_alike(one: Model, ours: onnx.NodeProto, other: Model, theirs: onnx.NodeProto) -> bool:
    """Whether two nodes do the same to their inputs, as far as conversion leaves that visible."""
    if ours.op_type != theirs.op_type or _attributes(ours) != _attributes(theirs):
        return False
    weights = [
        [_stored(model, name) for name in node.input if name in model.graph.weights]
        for model, node in ((one, ours), (other, theirs))
    ]
    return len(weights[0]) == len(weights[1]) and all(map(_are_near, *weights))


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    """Without those that hold types or names."""
    plain = (each for each in node.attribute if each.name != "to" and not (each.HasField("t") or each.HasField("g")))
    return {each.name: onnx.helper.get_attribute_value(each) for each in plain}


def _stored(model: Model, name: str) -> tuple[Array, float]:
    """A sample of a weight, and the share by which its conversion may have changed it."""
    node = model.graph.maker(name)
    if name in model.graph.constants:
        return model.sample(name), NEAR
    if node.op_type != "DequantizeLinear" or not all(each in model.graph.constants for each in node.input if each):
        return _stored(model, node.input[0])
    steps, scale, *zero = (model.constant(each).astype(np.float32) for each in node.input if each)
    if scale.ndim > 1:  # in blocks
        return np.zeros(0), 0
    axis = next((each.i for each in node.attribute if each.name == "axis"), 1) % max(steps.ndim, 1)
    shape = [-1 if each == axis else 1 for each in range(steps.ndim)]
    return sample_of((steps - sum(zero, np.zeros(1)).reshape(shape)) * scale.reshape(shape)), NEAR_QUANTISED


def _are_near(one: tuple[Array, float], other: tuple[Array, float]) -> bool:
    ours, theirs, allowed = one[0], other[0], max(one[1], other[1])
    return len(ours) == len(theirs) and rms(ours - theirs) <= allowed * rms(theirs) + 1e-6


def _unconverted(model: Model, name: str, once: bool = False) -> str:
    """The tensor of which this one is only a copy in another precision."""
    while (node := model.graph.maker(name)).op_type in CONVERSIONS:
        before = model.graph.maker(source := node.input[0])
        if (before.op_type, node.op_type) == ("QuantizeLinear", "DequantizeLinear"):
            source = before.input[0]
        if source not in model.values or _kind(model.dtype(source)) != _kind(model.dtype(name)):
            break
        name = source
        if once:
            break
    return name


def _kind(dtype: np.dtype[Any] | None) -> str:
    """Indices may be narrowed to int32, but smaller integers are quantised numbers."""
    return "float" if float_type(dtype) else "index" if dtype in (np.int32, np.int64) else str(dtype)
