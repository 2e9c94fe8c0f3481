"""Small sums over tensors of any type."""

import math
from functools import cache, reduce
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]

SAMPLE = 256  # elements by which tensors are told apart
CLIPPED = 9000  # converters clip to 10,000 or more, and an attention mask then adds its scores


class Distance(NamedTuple):
    error: float  # RMS, as a share of the expected RMS; infinite for a wrong shape or a misplaced NaN or infinity
    max_abs_diff: float | None = None
    cosine: float | None = None


class FloatType(NamedTuple):
    name: str
    rounding: float  # the largest relative error of storing a number
    smallest: float
    largest: float


@cache
def float_type(dtype: np.dtype[Any] | None) -> FloatType | None:
    """By name, since numpy has no kinds for the narrow types."""
    if dtype is None or not ("float" in dtype.name or "complex" in dtype.name):
        return None
    limits = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    return FloatType(dtype.name, float(limits.eps) / 2, float(limits.smallest_subnormal), float(limits.max))


def is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and float_type(value.dtype) is not None


def as_array(value: Any) -> Array:
    """The elements of a sequence count as one tensor, and an empty optional as an empty one."""
    if isinstance(value, np.ndarray):
        return value
    return np.concatenate([as_array(item).ravel() for item in value]) if value else np.zeros(0)


def widened(array: Array) -> Array:
    """Flat, and in double precision."""
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64).reshape(-1)


def rms(array: Array) -> float:
    sizes = np.abs(array) if array.dtype.kind == "c" else array
    return math.sqrt(np.einsum("i,i", sizes, sizes) / len(sizes)) if len(sizes) else 0.0  # np.dot would wake BLAS


def share(part: float, whole: float) -> float:
    return part / whole if whole else math.inf if part else 0.0


def same(actual: Array, expected: Array) -> Array:
    """For each element; NaN is the same as NaN."""
    return np.asarray((actual == expected) | ((actual != actual) & (expected != expected)))


def differences(actual: Array, expected: Array) -> tuple[Array, Array]:
    """Of widened arrays: how far apart each pair is, and the expected size. NaN and infinity have none."""
    apart, sizes = np.abs(actual - expected), np.abs(expected)
    if not math.isfinite(apart.sum()):
        special = ~np.isfinite(apart)
        apart[special] = np.where(same(actual[special], expected[special]), 0, math.inf)
        sizes[~np.isfinite(sizes)] = 0
    return apart, sizes


def distance(actual: Any, expected: Any) -> Distance:
    actual, expected = as_array(actual), as_array(expected)
    if actual.shape != expected.shape:
        return Distance(math.inf)
    if expected.dtype.kind in "OSU":
        return Distance(0.0 if np.array_equal(actual, expected) else math.inf)
    got = widened(actual)
    apart, sizes = differences(got, widened(expected))
    gap, ours, theirs = rms(apart), rms(got), rms(sizes)
    cosine = (ours**2 + theirs**2 - gap**2) / (2 * ours * theirs) if 0 < ours * theirs < math.inf > gap else None
    return Distance(share(gap, theirs), float(apart.max(initial=0)), cosine and min(max(cosine, -1.0), 1.0))


def typical_size(sizes: Array) -> float:
    """Their mean, without those that lie far above all others, as the huge constant of an attention mask does."""
    peak = sizes.max(initial=0)
    if peak > 1000:
        rest = sizes[sizes < peak / 4]
        if len(rest) and rest.max() < peak / 64:
            return typical_size(rest)
    return float(sizes.mean()) if len(sizes) else 0.0


def largest_rms_around(array: Array) -> Array:
    """For each element: the RMS of the whole array, or of a line through the element along any axis."""
    squares = np.square(array, dtype=np.float64)
    means = (squares.mean(axis, keepdims=True) for axis in (None, *range(array.ndim)))
    return np.asarray(np.sqrt(reduce(np.maximum, means)))


def is_whole(array: Array) -> bool:
    return array.dtype.kind != "c" and bool(same(np.rint(array), array).all())


def sample_of(array: Array) -> Array:
    """From the same places of any array of that size. Huge values, which converters clip, count as 0."""
    if array.dtype.kind in "OSU":
        return np.zeros(0)
    if array.size > SAMPLE:
        array = array.reshape(-1)[_places(array.size)]
    sample = widened(array).real
    return np.where((abs(sample) < CLIPPED) | (float_type(array.dtype) is None), sample, 0)


@cache
def _places(size: int) -> Array:
    return np.random.default_rng(0).integers(size, size=SAMPLE)
