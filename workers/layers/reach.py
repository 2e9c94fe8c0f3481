"""Follows an error to the outputs, by putting it into the reference and running the rest of that."""

import math
from collections.abc import Callable, Collection
from enum import Enum
from typing import Any

import numpy as np

from workers.layers.numbers import is_float
from workers.layers.own_error import ONE, OwnError
from workers.layers.pairs import Pairs
from workers.layers.precision import SINGLE, TERMS
from workers.layers.running import Model
from workers.layers.storage import Store
from workers.protocol import Outcome
from workers.shared.sides import RunError, Tensors

Judge = Callable[[Tensors, Tensors], dict[str, Any]]  # takes the actual and the expected outputs

UNSEEN = ONE * SINGLE * math.sqrt(TERMS)  # an error at the outputs that any two runtimes may have
GROSS = 0.1  # one that any fault may have caused
MOST_FOLLOWED = 24  # errors; each takes a run of the reference


class Reach(Enum):
    """From the farthest. The value is what a layer's note says of it."""

    FAILS = ""  # the error alone fails the comparison
    SHOWS = "It reaches the outputs, though alone it would not fail them."
    IS_HIDDEN = "The runtime hides it in the whole model, as a fusion that overlooks the change would."
    FADES = "Harmless: the error does not reach the outputs."
    IS_ABSENT = "Harmless: the outputs are far better than this error would leave them, so the whole model lacks it."


HARMLESS = (Reach.FADES, Reach.IS_ABSENT)


def fails(result: dict[str, Any]) -> bool:
    return result["outcome"] in (Outcome.MISMATCH, Outcome.SHAPE)


def harm(result: dict[str, Any]) -> float:
    """The relative RMS error of the worst output, as the case's own test sees it, and so without any padding."""

    def of(output: dict[str, Any]) -> float:
        figures = output["figures"]
        if not figures:
            return math.inf
        error = 0.0 if figures["snr_db"] is None else 10 ** (-figures["snr_db"] / 20)
        is_special = figures["tolerance_used"] == math.inf and (figures["nan_count"] or figures["inf_count"])
        return math.inf if is_special or (figures["mismatched"] and not error) else error

    return max(map(of, result["outputs"]), default=0.0)


class Follower:
    def __init__(self, pairs: Pairs, judge: Judge, actual: Tensors, expected: Tensors) -> None:
        self._pairs, self._judge, self._actual = pairs, judge, actual
        traced = _traced(pairs.reference, expected)
        self._expected = traced if pairs.reference.graph.random else expected
        self._observed = harm(judge(actual, expected))
        self._exposed = harm(self._judged(_traced(pairs.subject, actual)))
        self._floor = max(UNSEEN, 4 * harm(self._judged(traced)))  # a cut may round otherwise than the whole

    def follow(self, suspects: dict[str, OwnError], faulty: Store) -> dict[str, Reach]:
        """In order, until one fails the comparison alone. A clipped mask shows in many layers, which go as one."""
        masks = [name for name, error in suspects.items() if error.is_mask]
        masks_fade = masks and self._reach(masks, faulty, overflows=True) is Reach.FADES
        reaches = dict.fromkeys(masks, Reach.FADES) if masks_fade else {}
        for name in [name for name in suspects if name not in reaches][:MOST_FOLLOWED]:
            reaches[name] = self._reach([name], faulty, suspects[name].overflows)
            if reaches[name] is Reach.FAILS:
                break
        return reaches

    def _reach(self, names: Collection[str], faulty: Store, overflows: bool) -> Reach:
        """Of these tensors' unexplained errors together."""
        try:
            result = self._judged(self._outputs_with(names, faulty))
        except RunError:  # a shape or an index that the rest of the reference cannot take
            return Reach.SHOWS if self._observed > self._floor else Reach.IS_ABSENT
        effect = harm(result)
        if effect <= self._floor:
            return Reach.FADES
        if self._observed < GROSS and effect > 10 * max(self._observed, self._floor):
            # Another node undoes it, or it is an overflow that only a node on its own has.
            shows_exposed = effect < 10 * self._exposed < math.inf or (effect == self._exposed and not overflows)
            return Reach.IS_HIDDEN if self._pairs.has_two_models and shows_exposed else Reach.IS_ABSENT
        return Reach.FAILS if fails(result) and effect > min(self._observed, 1) / 1000 else Reach.SHOWS

    def _outputs_with(self, names: Collection[str], faulty: Store) -> Tensors:
        reference = self._pairs.reference
        graph, changed = reference.graph, {self._pairs.partners[name]: faulty[name] for name in names}
        touched = set(changed)
        for node, reads in zip(graph.nodes, graph.reads, strict=True):
            if not touched.isdisjoint(reads):
                touched.update(set(node.output) - graph.random)
        given = (reference.values.outlines.keys() - touched) | changed.keys()
        outputs = {name: changed.get(name, self._expected[name]) for name in self._actual}
        if rest := [name for name in outputs if name in touched and name not in changed]:
            outputs |= reference.run(rest, given, reference.values.but_for(changed))
        return outputs

    def _judged(self, outputs: Tensors) -> dict[str, Any]:
        """Both in the subject's types, since the case's test takes no others."""

        def cast(value: Any, like: Any) -> Any:
            return np.asarray(value, like.dtype) if is_float(value) and is_float(like) else value

        both = (
            {name: cast(each[name], like) for name, like in self._actual.items()} for each in (outputs, self._expected)
        )
        return self._judge(*both)


def _traced(model: Model, outputs: Tensors) -> Tensors:
    """The outputs as they were with every tensor exposed."""
    return outputs | {name: model.values[name] for name in outputs if name in model.values}
