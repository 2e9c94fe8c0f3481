"""Finds a failure that no single layer shows: a wrong fusion, which needs its nodes together and unexposed, or a crash.

Parts of the subject are run with only those outputs that the rest of the model reads. Layers are numbered in the order
of evaluation.
"""

import math
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np
import onnx
from onnx import helper

from workers.layers.numbers import Array, as_array, distance, is_float, is_whole, rms
from workers.layers.own_error import ALL, OwnError
from workers.layers.pairs import Pairs, Part
from workers.layers.precision import SINGLE, TERMS
from workers.layers.running import Model
from workers.layers.storage import Store
from workers.shared.sides import RunError, Tensors

MARGIN = 4  # how many times the noise of a simulated run an error must be
MOST_TRIALS = 200
NARROW = 2.0**-11  # float16's rounding

Layers = tuple[int, ...]
Fails = Callable[[Layers], bool]


def smallest_failing(pairs: Pairs, fails: Callable[[Part], bool]) -> Part | None:
    """None if the whole model no longer fails once it is rebuilt as a part."""
    names = list(pairs.partners)

    @cache
    def still_fails(kept: Layers) -> bool:
        is_tired = still_fails.cache_info().currsize >= MOST_TRIALS
        return not is_tired and fails(_part_of(pairs, [names[index] for index in kept]))

    if not (names and still_fails(tuple(range(len(names))))):
        return None
    *_, smallest = shrink(first_diverging(len(names), still_fails), still_fails)
    return _part_of(pairs, [names[index] for index in smallest])


def first_diverging(count: int, fails: Fails) -> int:
    """The model fails when it ends with this layer, and not when it ends just before."""
    return bisect_left(range(count - 1), True, key=lambda last: fails(tuple(range(last + 1))))


def shrink(last: int, fails: Fails) -> Iterator[Layers]:
    """Ever smaller sets that fail, from the layers up to `last`. No one layer can be taken from the final set."""
    kept = tuple(range(last + 1))
    yield kept
    length = 1
    while length < len(kept):  # most faults lie in the last node, or in its fusion with the few before it
        if fails(kept[-length:]):
            kept = kept[-length:]
            yield kept
        length *= 2
    step = len(kept) // 2
    while step:
        rests = (kept[:start] + kept[start + step :] for start in range(0, len(kept), step))
        if smaller := next((rest for rest in rests if rest and fails(rest)), None):
            kept = smaller
            yield kept
            step = min(step, len(kept) // 2)
        else:
            step //= 2


def _part_of(pairs: Pairs, kept: Sequence[str]) -> Part:
    graph, given = pairs.subject.graph, pairs.feedable.difference(kept)
    inside = set(graph.cone(kept, given))
    needed = (name for name in kept if name in graph.outputs or not inside.issuperset(graph.readers[name]))
    return Part(tuple(needed), given)


def breaks_like(pairs: Pairs, error: RunError) -> Callable[[Part], bool]:
    """A part may instead be invalid, or break for another reason."""

    def fails(part: Part) -> bool:
        try:
            pairs.run(part)
        except RunError as other:
            return signature(other) == signature(error)
        return False

    return fails


def signature(error: RunError) -> tuple[str, str]:
    """Without the model's path, addresses and other numbers."""
    return error.outcome, re.sub(r"\S+\.onnx|0x[0-9a-f]+|\d+", "", str(error))[:300]


class Noise:
    """How far rounding alone takes each tensor, however much the model amplifies it.

    The reference is run with every layer's output moved at random, by as much as that layer's explained own error.
    """

    def __init__(self, pairs: Pairs, errors: dict[str, OwnError]) -> None:
        self._pairs, self._errors = pairs, errors
        self._noisy = _noisy_reference(pairs, errors)
        self._noisy.trace()

    def is_exceeded(self, outputs: Tensors) -> bool:
        """By some of the subject's tensors."""
        return any(self._is_exceeded(name, value) for name, value in outputs.items() if name in self._errors)

    def fails(self, part: Part) -> bool:
        try:
            return self.is_exceeded(self._pairs.run(part))
        except RunError:
            return False

    def _is_exceeded(self, name: str, value: object) -> bool:
        own, partner, expected = self._errors[name], self._pairs.partners[name], self._pairs.expected(name)
        is_known = own.is_mask or (own.evidence and name not in self._pairs.subject.graph.outputs)  # and was followed
        if is_known or partner not in self._noisy.values:
            return False
        found, noise = distance(value, expected), distance(self._noisy.values[partner], expected)
        margin = MARGIN * (1 + 8 / max(as_array(expected).size, 1))  # a few elements are a poor sample of the noise
        if found.error > margin * min(noise.error + own.explained / ALL, self._traced_error(name)):
            return True
        peak = (noise.max_abs_diff or 0) + own.atol
        return bool(peak) and (found.max_abs_diff or 0) > 2 * margin * peak

    def _traced_error(self, name: str) -> float:
        """A second bound, for narrow types: with every tensor exposed, each is stored, so all roundings take place."""
        values, precision = self._pairs.subject.values, self._errors[name].precision
        if name not in values or precision.is_quantised or precision.rounding < NARROW:
            return math.inf
        return max(distance(values[name], self._pairs.expected(name)).error, precision.rounding)


def _noisy_reference(pairs: Pairs, errors: dict[str, OwnError]) -> Model:
    reference, generator = pairs.reference, np.random.default_rng(0)
    model, inputs = onnx.ModelProto(), Store(reference.folder)
    model.CopyFrom(reference.graph.model)
    for name in reference.graph.inputs:
        inputs[name] = reference.values[name]
    by_size = sorted(errors.items(), key=lambda item: min(item[1].error, item[1].explained))
    for name, own in {pairs.partners[name]: own for name, own in by_size}.items():
        value = reference.values[name]
        is_computed = name in reference.graph.variable and name in reference.graph.producer
        if is_computed and is_float(value) and not is_whole(value):
            outputs = model.graph.node[reference.graph.producer[name]].output
            outputs[list(outputs).index(name)] = f"{name}/exact"
            model.graph.node.append(helper.make_node("Add", [f"{name}/exact", f"{name}/noise"], [name]))
            model.graph.input.add(name=f"{name}/noise")
            inputs[f"{name}/noise"] = _noise_for(value, own, generator)
    noisy = Model(reference.side, model, reference.folder, inputs)
    noisy.graph.tensors = [name for name in noisy.graph.tensors if name in reference.values]
    return noisy


def _noise_for(value: Array, own: OwnError, generator: np.random.Generator) -> Array:
    """A float's error is a share of itself, but a quantiser's step is the same for all."""
    amount = max(min(own.error, own.explained), min(own.precision.rounding, SINGLE * math.sqrt(TERMS)) / 2)
    sizes = np.nan_to_num(np.abs(value).astype(np.float64), posinf=0)
    scale = rms(sizes.reshape(-1)) if own.precision.is_quantised else sizes
    return np.asarray(math.sqrt(3) * amount * scale * generator.uniform(-1, 1, value.shape), value.dtype)
