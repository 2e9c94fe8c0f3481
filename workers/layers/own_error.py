"""Measures the error that a part makes on the reference's inputs, and tells whether rounding explains it.

Each element has a noise: its own rounding, that of a typical element of its tensor, which stands for the terms that
were summed into it, and its movement when the part's inputs are rounded otherwise. The last takes runs of the
reference, so it is measured only for parts that the first two do not clear. It covers cancellation and steep or
stepped functions, whatever the operator. Moving a factor is as good as moving the weight that it multiplies.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from workers.layers import storage
from workers.layers.graph import is_quantised
from workers.layers.numbers import (
    Array,
    as_array,
    differences,
    float_type,
    is_float,
    is_whole,
    largest_rms_around,
    rms,
    same,
    share,
    typical_size,
    widened,
)
from workers.layers.pairs import Pairs, Part
from workers.layers.precision import Precision, Precisions
from workers.layers.storage import Store
from workers.shared.sides import RunError

# Rounding errors are about 0.4 of the noise, in RMS. These leave room for kernels that round several times.
ONE, ALL = 8, 2  # how many times its noise one element may be off, and a large tensor in RMS
PROBES = 8  # runs with the inputs moved
SATURATED = 0.01  # the share of elements that calibration may leave outside the range


@dataclass(frozen=True)
class OwnError:
    error: float  # RMS, as a share of the reference's RMS
    explained: float  # likewise
    precision: Precision
    evidence: str = ""  # a sentence, if rounding does not explain it
    is_mask: bool = False  # it is wrong only where the reference lies below the type's range
    overflows: bool = False  # the reference has values that the type cannot hold
    is_narrow: bool = False  # only single elements are wrong, and not by much
    atol: float = 0.0  # what an element may be off by, besides ONE times its own rounding
    faulty: Any = field(default=None, compare=False)  # the reference's value with the unexplained error in it


@dataclass
class Movement:
    """What a tensor does while the reference's inputs move by ONE times their rounding."""

    farthest: Array
    reproduced: Array  # the elements that took just the subject's value

    def add(self, moved: Any, actual: Array, expected: Array) -> None:
        if _are_comparable(moved, expected):
            apart, _ = differences(widened(moved), widened(expected))
            np.maximum(self.farthest, apart, out=self.farthest, where=np.isfinite(apart))
            self.reproduced |= same(moved, actual).reshape(-1)


class Examiner:
    def __init__(self, pairs: Pairs) -> None:
        self._pairs = pairs
        self._precisions = Precisions(pairs)
        self.faulty = Store(pairs.subject.folder)  # for each tensor with evidence

    def examine_layers(self) -> dict[str, OwnError]:
        """All layers run side by side, in one model that is cut apart at every matched tensor."""
        pairs = self._pairs
        names = [name for name in pairs.partners if not pairs.is_random(name)]
        results = pairs.subject.run_in_stretches(names, pairs.feedable, pairs.feed)
        return self._examine((pairs.layer(name), name, value) for name, value in results)

    def examine(self, part: Part) -> dict[str, OwnError]:
        """Raises RunError."""
        return self._examine((part, name, value) for name, value in self._pairs.run(part).items())

    def _examine(self, results: Iterable[tuple[Part, str, Any]]) -> dict[str, OwnError]:
        """The parts have the same tensors given."""
        errors: dict[str, OwnError] = {}
        doubtful: dict[str, Array] = {}
        for part, name, value in results:
            errors[name] = self._assess(name, value, self._precisions.of(part))
            if errors[name].evidence:
                doubtful[name] = value
            if sum(as_array(each).size for each in doubtful.values()) * 32 > storage.MEMORY:
                errors.update(self._look_again(doubtful, part.given, errors))
                doubtful = {}
        if doubtful:
            errors.update(self._look_again(doubtful, part.given, errors))
        return errors

    def _look_again(
        self, values: dict[str, Array], given: frozenset[str], errors: dict[str, OwnError]
    ) -> dict[str, OwnError]:
        """A few probes estimate the noise too low for one element in a million, so a narrow miss gets more of them."""
        found = {name: errors[name] for name in values}
        movements = {
            name: Movement(np.zeros(value.size), np.zeros(value.size, bool))
            for name, value in values.items()
            if self._can_probe(name, value, found[name])
        }
        for probes in (range(PROBES), range(PROBES, 4 * PROBES)):
            for name, result in self._probe({name: found[name].precision for name in movements}, given, probes):
                movements[name].add(result, values[name], self._pairs.expected(name))
            found |= {
                name: self._assess(name, values[name], found[name].precision, movements[name]) for name in movements
            }
            movements = {name: movement for name, movement in movements.items() if found[name].is_narrow}
        for name, error in found.items():
            if error.evidence:
                self.faulty[name] = error.faulty
        return {name: replace(error, faulty=None) for name, error in found.items()}

    def _can_probe(self, name: str, value: Any, error: OwnError) -> bool:
        is_computed = self._pairs.partners[name] in self._pairs.reference.graph.producer
        is_settled = error.is_mask or error.precision.is_exact
        return is_computed and not is_settled and _are_comparable(value, self._pairs.expected(name))

    def _probe(
        self, precisions: dict[str, Precision], given: frozenset[str], probes: range
    ) -> Iterator[tuple[str, Any]]:
        """For each probe and each of these tensors: what the reference makes of moved inputs."""
        reference, partners = self._pairs.reference, self._pairs.partners
        graph, other = reference.graph, self._pairs.counterpart(Part(tuple(precisions), given))
        moving = {
            read: precision
            for name, precision in sorted(precisions.items(), key=lambda item: item[1].rounding)
            for read in graph.taken_by(graph.cone([partners[name]], other.given))
            if (read in other.given or read in graph.inputs) and self._may_move(read)
        }
        for probe in probes if moving else ():
            moved = dict(_moved(reference.values, moving, probe))
            with suppress(RunError):
                results = reference.run(other.outputs, other.given, reference.values.but_for(moved))
                yield from ((name, results[partners[name]]) for name in precisions)

    def _may_move(self, name: str) -> bool:
        """Whole numbers that come from shapes are exact."""
        value = self._pairs.reference.values[name]
        return is_float(value) and (name in self._pairs.reference.graph.variable or not is_whole(value))

    def _assess(self, name: str, value: Any, precision: Precision, movement: Movement | None = None) -> OwnError:
        expected = self._pairs.expected(name)
        got, wanted = as_array(value), as_array(expected)
        if got.shape != wanted.shape:
            evidence = f"Its output has the shape {list(got.shape)}, and the reference's has {list(wanted.shape)}."
            faulty = value.astype(wanted.dtype) if isinstance(value, np.ndarray) else value
            return OwnError(math.inf, 0, precision, evidence, faulty=faulty)
        if is_float(wanted):
            error = _assess_floats(got, wanted, precision, movement)
        else:
            is_rounded = wanted.itemsize == 1 and is_quantised(self._pairs.subject.graph.maker(name))
            error = _assess_exactly(got, wanted, precision, movement, is_rounded)
        return error if isinstance(value, np.ndarray) else replace(error, faulty=value)


def _moved(values: Store, precisions: dict[str, Precision], probe: int) -> Iterator[tuple[str, Array]]:
    """Each element moves at random, by up to ONE times its rounding. The first two probes go all the way, both ways."""
    generator = np.random.default_rng(max(probe, 1))
    for name, precision in precisions.items():
        array = values[name]
        steps = generator.uniform(-1, 1, array.shape)
        steps = np.sign(steps) * (-1) ** probe if probe < 2 else steps
        # A quantised weight is off by the same step however small it is, so the largest factor in a sum counts for all.
        sizes = largest_rms_around(array) if precision.is_quantised else array
        moved = np.asarray(array + ONE * precision.rounding * steps * sizes, array.dtype)
        yield name, np.where(np.isfinite(moved), moved, array)


def _are_comparable(one: Any, other: Any) -> bool:
    are_arrays = isinstance(one, np.ndarray) and isinstance(other, np.ndarray)
    return are_arrays and one.shape == other.shape and other.dtype.kind not in "OSU"


def _assess_exactly(
    actual: Array, expected: Array, precision: Precision, movement: Movement | None, is_rounded: bool
) -> OwnError:
    """Integers must be equal, unless they hang on the rounding of inputs, or a quantiser rounds a few the other way."""
    wrong = (actual != expected).reshape(-1)
    if not wrong.any():
        return OwnError(0, 0, precision)
    error = math.inf
    if expected.dtype.kind not in "OSU":
        apart, sizes = differences(widened(actual), widened(expected))
        error = share(rms(apart), rms(sizes))
        if is_rounded and wrong.mean() <= (ALL / ONE) ** 2:
            wrong &= apart > 1
    if movement:
        wrong &= movement.farthest == 0
    if not wrong.any():
        return OwnError(error, error, precision)
    evidence = f"{_count(wrong)} {'is' if wrong.sum() == 1 else 'are'} wrong, and must be exact."
    return OwnError(error, 0, precision, evidence, faulty=_with_errors(actual, expected, wrong))


def _assess_floats(actual: Array, expected: Array, precision: Precision, movement: Movement | None) -> OwnError:
    if actual.dtype == expected.dtype and np.array_equal(actual, expected):
        return OwnError(0, ALL * precision.rounding * math.sqrt(2), precision)
    got, wanted = widened(actual), widened(expected)
    apart, sizes = differences(got, wanted)
    floor: Any = (precision.rounding * typical_size(sizes)) ** 2 + (2 * precision.smallest) ** 2
    floor = floor + (movement.farthest / ONE) ** 2 if movement else floor
    noise = np.sqrt((precision.rounding * sizes) ** 2 + floor)
    size = rms(sizes)
    found = OwnError(share(rms(apart), size), share(ALL * rms(noise), size), precision)
    excess = apart / np.maximum(noise, np.finfo(float).tiny)
    if movement:
        excess[movement.reproduced] = 0
    if precision.clips:
        saturated = ((got == got.max()) & (wanted > got)) | ((got == got.min()) & (wanted < got))
        if (excess[saturated] > ONE).sum() <= SATURATED * len(got):
            excess[saturated] = 0
    wrong = excess > ONE
    is_off_all_over = rms(np.where(wrong, 0, excess)) > ALL + (ONE - ALL) / math.sqrt(max(len(got), 1))
    found = replace(found, atol=ONE * math.sqrt(np.max(floor, initial=0)))
    if not (is_off_all_over or wrong.any()):
        return found
    kind = float_type(actual.dtype) or float_type(np.dtype(float))
    assert kind
    beyond = wrong & (sizes > kind.largest)
    if beyond.any():
        found = replace(found, overflows=True)
        peak = sizes.argmax()
        evidence = f"{_count(beyond)} should lie beyond the range of {kind.name}: "
        evidence += f"it gives {got[peak]:.5g} for {wanted[peak]:.3g}."
    elif (special := np.isinf(apart)).any():
        evidence = f"{_count(special)} {'is' if special.sum() == 1 else 'are'} NaN or infinite on one side only."
    elif found.error > found.explained:
        evidence = f"Its own error is {found.error:.2g}, and {precision.name} explains {found.explained:.2g}."
    else:
        off = wrong if wrong.any() else excess > ALL
        evidence = f"{_count(off)} {'is' if off.sum() == 1 else 'are'} off by up to {apart[off].max():.3g}, "
        evidence += f"which {precision.name} does not explain."
    is_mask = not is_off_all_over and bool((wanted.real[wrong] < -kind.largest).all())
    faulty = _with_errors(actual, expected, wrong | is_off_all_over)
    is_narrow = not is_off_all_over and excess.max() < 3 * ONE
    return replace(found, evidence=evidence, is_mask=is_mask, is_narrow=is_narrow, faulty=faulty)


def _count(chosen: Array) -> str:
    return f"{np.count_nonzero(chosen):,} of its {len(chosen):,} elements"


def _with_errors(actual: Array, expected: Array, wrong: Array) -> Array:
    return np.where(wrong.reshape(expected.shape), actual.astype(expected.dtype), expected)
