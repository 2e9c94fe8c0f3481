"""Names the part of a tensor that holds some positions, if chance would not have put them all there."""

from __future__ import annotations

import math
from typing import Iterator, NamedTuple, Sequence

import numpy as np

from ..compare import Array
from .noise import Noise
from .pair import Pair

CHANCE, CHANCE_IF_FULL = 0.003, 0.3
LARGEST_SHARE = 0.8
NOISY = 2.5  # times the other slices' errors


class Region(NamedTuple):
    name: str
    size: int  # in elements that are compared, or the tokens that are not padding would look like a region
    log_choices: float  # of how many like it there are


def find_region(pair: Pair, positions: Array) -> str | None:
    count = len(positions)
    if count < 2:
        return f"the element at {pair.place(positions[0])}" if count and pair.count > 3 else None

    def log_chance(region: Region) -> float:
        return region.log_choices + _log_choose(region.size, count) - _log_choose(pair.count, count)

    index = pair.index(positions)
    regions = [*_slices(pair, index), *_borders(pair, index), *_runs(pair, positions)]
    regions = [region for region in regions if region.size < pair.count]
    unlikely = [r for r in regions if log_chance(r) < math.log(CHANCE_IF_FULL if r.size == count else CHANCE)]
    # Of those that are much the same size, the first has the plainest name.
    smallest = min((region.size for region in unlikely), default=0)
    return next((region.name for region in unlikely if region.size <= 1.1 * smallest), None)


def noisy_slice(pair: Pair, noise: Noise) -> tuple[str, float] | None:
    """A slice whose errors hide in the noise one by one, but not together; and how much larger they are."""
    if not noise.level:
        return None
    population = noise.population.where(noise.population.error <= noise.bound(noise.population))
    error = np.maximum(population.error, pair.precision.spacing(population.expected) / 4) / noise.typical
    size = np.abs(population.expected) / noise.typical
    for axis, index in enumerate(pair.index(population.positions)):
        if not 1 < pair.shape[axis] <= len(index) / 12:
            continue
        counts = np.bincount(index)
        full = np.flatnonzero(counts >= 12)
        if len(full) < 2:
            continue
        errors, sizes = (np.sqrt(np.bincount(index, each**2)[full] / counts[full]) for each in (error, size))
        # Larger both as they stand and relative to the slice's values.
        excess = np.minimum(*(each / np.sort(each)[(len(full) - 1) // 2] for each in (errors, errors / sizes)))
        noisy = excess > NOISY * (1 + 1.5 / np.sqrt(counts[full]))
        if noisy.any():
            return _slice_name(pair.shape, axis, full[noisy].tolist()), float(excess.max())
    return None


def _slices(pair: Pair, index: Sequence[Array]) -> Iterator[Region]:
    for axis, length in enumerate(pair.shape):
        hit = np.unique(index[axis])
        span = int(hit[-1] - hit[0]) + 1
        if pair.size == length:
            continue
        if span <= LARGEST_SHARE * length and span <= 2 * len(hit):
            at_an_end = hit[0] == 0 or hit[-1] == length - 1
            within = range(hit[0], hit[-1] + 1)
            if span == len(hit) or len(hit) > 4:
                size = pair.selection.count_within({axis: within})
                yield Region(_slice_name(pair.shape, axis, within), size, math.log(2 if at_an_end else length))
        if len(hit) <= length / 2:
            size = pair.selection.count_within({axis: hit.tolist()})
            yield Region(_slice_name(pair.shape, axis, hit.tolist()), size, _log_choose(length, len(hit)))


def _slice_name(shape: Sequence[int], axis: int, indices: Sequence[int]) -> str:
    first, last, count = indices[0], indices[-1], len(indices)
    if count == 1:
        which = str(first)
    elif last - first + 1 == count:
        which = f"{first} to {last}"
    else:
        which = ", ".join(map(str, indices[:6])) + (f" and {count - 6:,} more" if count > 6 else "")
    one, many = (
        [("row", "rows"), ("column", "columns")][axis]
        if len(shape) == 2
        else [("batch", "batches"), ("channel", "channels"), ("index", "indices")][min(axis, 2)]
    )
    at_an_end = last - first + 1 == count and (first == 0 or last == shape[axis] - 1)
    edge = ", a border" if at_an_end and (axis > 1 or len(shape) == 2) else ""
    return f"{one if count == 1 else many} {which} (axis {axis}{edge})"


def _borders(pair: Pair, index: Sequence[Array]) -> Iterator[Region]:
    rank = len(pair.shape)
    spatial = [range(first, rank) for first in range(rank - 1, max(rank - 4, -1), -1)]
    spatial += [range(1, rank - 1)] if rank > 2 else []  # channels last
    for axes in spatial:
        near, far = ([index[axis] for axis in axes], [pair.shape[axis] - 1 - index[axis] for axis in axes])
        for side, leads, trails in (("leading ", 1, 0), ("trailing ", 0, 1), ("", 1, 1)):
            width = int(np.min(near * leads + far * trails, axis=0).max()) + 1
            box = {axis: range(leads * width, pair.shape[axis] - trails * width) for axis in axes}
            inside = pair.selection.count_within(box)
            if inside / pair.count > (0.1 if width == 1 else 1 - LARGEST_SHARE) and (len(axes) > 1 or not side):
                names = f"axis {axes[0]}" if len(axes) == 1 else f"axes {' and '.join(map(str, axes))}"
                yield Region(f"the {side}border of {names}, {width:,} wide", pair.count - inside, 1.0)


def _runs(pair: Pair, positions: Array) -> Iterator[Region]:
    first, last = int(positions.min()), int(positions.max())
    start, end = pair.selection.count_before(first), pair.selection.count_before(last) + 1
    runs = (
        Region(f"the tail, from {pair.place(first)} on", pair.count - start, 0.0),
        Region(f"the head, up to {pair.place(last)}", end, 0.0),
        Region(f"the run from {pair.place(first)} to {pair.place(last)}", end - start, math.log(pair.count)),
    )
    yield from (run for run in runs if run.size <= LARGEST_SHARE * pair.count)
    extents = [(int(along.min()), int(along.max())) for along in pair.index(positions)]
    size = pair.selection.count_within({axis: range(low, high + 1) for axis, (low, high) in enumerate(extents)})
    if size <= pair.count / 2:
        box = ", ".join(str(low) if low == high else f"{low}:{high + 1}" for low, high in extents)
        yield Region(f"the block [{box}]", size, math.log(pair.count * size))


def _log_choose(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(max(total - chosen, 0) + 1)
