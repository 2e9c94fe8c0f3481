"""Two tensors of one shape, read by sample or by block so that memory stays bounded."""

from __future__ import annotations

from typing import Any, Iterator, NamedTuple

import numpy as np

from ..differences import Array, blocks, number_kind
from .precision import precision_of

SAMPLE = 1 << 16
MOST_STRINGS = 1 << 20


class Values(NamedTuple):
    """Some elements, widened, with their flat positions."""

    positions: Array
    actual: Array
    expected: Array

    @property
    def error(self) -> Array:
        error: Array = np.abs(self.actual - self.expected)
        return error

    def where(self, chosen: Any) -> Values:
        return Values(self.positions[chosen], self.actual[chosen], self.expected[chosen])

    def finite(self) -> Values:
        return self.where(np.isfinite(self.actual) & np.isfinite(self.expected))


class Pair:
    def __init__(self, actual: Array, expected: Array, rtol: float, atol: float, dtype: str = "") -> None:
        kinds = {number_kind(actual.dtype), number_kind(expected.dtype)}
        self.is_text = "" in kinds
        if self.is_text:
            actual, expected = _numbered(actual, expected)
        dtype = dtype.rpartition(".")[2]  # as in torch.bfloat16
        is_strict = self.is_text or kinds == {"integer"}
        self.is_exact = is_strict or (dtype.startswith(("int", "uint")) and not (expected.flat[:SAMPLE] % 1).any())
        self.actual, self.expected = np.atleast_1d(actual), np.atleast_1d(expected)
        self.rtol, self.atol = (0.0, 0.0) if is_strict else (rtol, atol)
        self.shape, self.size = self.expected.shape, self.expected.size
        self.precision = precision_of(dtype, actual.dtype.name, expected.dtype.name)
        self._wide = np.complex128 if "complex" in kinds else np.float64
        self.sample = self.at(_spread(self.size)).finite()

    def at(self, positions: Array) -> Values:
        index = self.index(positions)
        return Values(positions, self.actual[index].astype(self._wide), self.expected[index].astype(self._wide))

    def index(self, positions: Any) -> tuple[Any, ...]:
        return np.unravel_index(positions, self.shape)

    def place(self, position: int) -> str:
        return str([int(index) for index in self.index(position)])

    def blocks(self) -> Iterator[Values]:
        for start, actual, expected in blocks(self.actual, self.expected, self._wide, self._wide):
            yield Values(np.arange(start, start + len(actual)), actual, expected)

    def allowed(self, expected: Array) -> Array:
        allowed: Array = self.atol + self.rtol * np.abs(expected)
        return allowed


def _spread(size: int) -> Array:
    """Every position, or one at random from each of many equal stretches: a fixed stride could miss a column."""
    if size <= SAMPLE:
        return np.arange(size)
    edges = np.arange(SAMPLE + 1) * size // SAMPLE
    return np.random.RandomState(0).randint(edges[:-1], edges[1:], dtype=np.int64)


def _numbered(actual: Array, expected: Array) -> list[Array]:
    """Strings as integers, equal where the strings are."""
    if expected.size > MOST_STRINGS:
        raise ValueError("Too many strings to examine.")
    numbers: dict[Any, int] = {}

    def number(item: Any) -> int:
        return numbers.setdefault(
            item.encode(errors="surrogateescape") if isinstance(item, str) else item, len(numbers)
        )

    return [np.array(list(map(number, array.flat))).reshape(array.shape) for array in (actual, expected)]
