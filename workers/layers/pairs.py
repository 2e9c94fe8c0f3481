"""Two models whose tensors have been matched, and the parts that lie between matched tensors."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from workers.layers.graph import CONVERSIONS
from workers.layers.matching import are_alike, match
from workers.layers.numbers import float_type, is_float, widened
from workers.layers.running import Model
from workers.shared.sides import Tensors

TINY = 1e-6  # converters raise smaller weights, so that float16 does not lose them


@dataclass(frozen=True)
class Part:
    """The subject's nodes that compute `outputs`, when they read the reference's values for the `given` tensors."""

    outputs: tuple[str, ...]
    given: frozenset[str]


class Pairs:
    def __init__(self, subject: Model, reference: Model) -> None:
        self.subject, self.reference = subject, reference
        self.has_two_models = subject.graph.model is not reference.graph.model
        self.partners = match(subject, reference)
        self.feedable = frozenset(filter(self._fits, self.partners))
        self._their_feedable = frozenset(self.partners[name] for name in self.feedable)

    def layer(self, name: str) -> Part:
        """The smallest part that computes a matched tensor: one node, or the few that conversion has made of it."""
        return Part((name,), self.feedable)

    def expected(self, name: str) -> Any:
        return self.reference.values[self.partners[name]]

    def feed(self, name: str) -> Any:
        """The reference's value, in the subject's type."""
        if name in self.subject.graph.inputs:
            return self.subject.values[name]
        value, dtype = self.expected(name), self.subject.dtype(name)
        return value if dtype is None else value.astype(dtype, copy=False)

    def run(self, part: Part) -> Tensors:
        return self.subject.run(part.outputs, part.given, self.feed)

    def nodes(self, part: Part) -> list[int]:
        return self.subject.graph.cone(part.outputs, part.given)

    def counterpart(self, part: Part) -> Part:
        """In the reference's names."""
        outputs = tuple(dict.fromkeys(self.partners[name] for name in part.outputs))
        if part.given is self.feedable:
            return Part(outputs, self._their_feedable)
        return Part(outputs, frozenset(self.partners[name] for name in part.given))

    def holds(self, name: str, other: str) -> bool:
        """Whether a layer computes another's tensor too, because it cannot take the reference's value for that."""
        return other not in self.feedable and other in self.subject.graph.taken_by(self.nodes(self.layer(name)))

    def is_random(self, name: str) -> bool:
        """Whether a layer draws random numbers, so that no two runs of it agree."""
        graph = self.subject.graph
        return bool(graph.random) and any(graph.random & {*graph.nodes[i].output} for i in self.nodes(self.layer(name)))

    def own_nodes(self, name: str) -> list[int]:
        """Those of a layer, without any that is a layer itself."""
        graph = self.subject.graph
        outputs = ((index, graph.nodes[index].output) for index in graph.cone([name], self.partners))
        return [index for index, made in outputs if name in made or self.partners.keys().isdisjoint(made)]

    def principal(self, name: str) -> int:
        """The node by which a layer goes: one that the reference lacks, if any, and then the one with most weights."""
        ours, theirs = self.subject.graph, self.reference.graph
        nodes = self.own_nodes(name)
        if len(nodes) == 1:
            return nodes[0]
        others = [theirs.nodes[index] for index in theirs.cone([self.partners[name]], self._their_feedable)]

        def rank(index: int) -> tuple[bool, bool, int, bool]:
            node = ours.nodes[index]
            is_new = not any(are_alike(self.subject, node, self.reference, other) for other in others)
            weights = (ours.constants[each].dims for each in node.input if each in ours.constants)
            only_converts = node.op_type in CONVERSIONS or node.op_type == "DynamicQuantizeLinear"
            size = max((int(np.prod(dims)) for dims in weights), default=0)
            return not only_converts, is_new, size, not ours.weights.issuperset(node.output)

        return max(nodes, key=rank)

    def changed_weights(self, name: str) -> list[str]:
        """Those of a layer's node that are not the reference's, even once converted. A Constant goes by its node."""
        ours, theirs = self.subject.graph, self.reference.graph
        node, other = ours.nodes[self.principal(name)], theirs.maker(self.partners[name])

        def differ(one: str, another: str) -> bool:
            mine, right = self.subject.constant(one), self.reference.constant(another)
            if mine.shape != right.shape or not (is_float(mine) and is_float(right)):
                return not np.array_equal(mine, right)
            return not np.allclose(widened(mine), widened(right.astype(mine.dtype)), atol=TINY, equal_nan=True)

        both = zip(node.input, other.input, strict=False) if node.op_type == other.op_type else ()
        changed = (
            one for one, each in both if one in ours.constants and each in theirs.constants and differ(one, each)
        )
        return [ours.maker(each).name or each for each in changed]

    def _fits(self, name: str) -> bool:
        """Whether the subject's nodes can take the reference's value. If not, they take what the subject computes."""
        theirs = self.reference.values.outlines[self.partners[name]]
        ours = self.subject.values.outlines.get(name, theirs)
        if not (isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray)):
            return False
        if self.has_two_models and ours.shape != theirs.shape:
            return False
        narrow, wide = float_type(self.subject.dtype(name)), float_type(theirs.dtype)
        if not (narrow and wide) or narrow.largest >= wide.largest:
            return True
        sizes = np.abs(self.expected(name))
        return bool(sizes.max(initial=0) <= narrow.largest or not np.isfinite(sizes[sizes > narrow.largest]).any())
