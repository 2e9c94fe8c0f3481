"""The two tensors that are diagnosed, and the floating-point formats that they may have.

The tensors are read by sample or by block, so that memory stays bounded.
"""

from __future__ import annotations

import re
from typing import Any, Iterator, NamedTuple

import numpy as np

from ..compare import Array, blocks, number_kind
from ..mask import Selection

SAMPLE = 1 << 16  # elements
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
    """The actual and the expected tensor, of one shape. `is_exact` says that rounding can excuse nothing.

    Samples and blocks leave out what a mask hides, and `count` is of the other elements. Positions are the true ones.
    """

    def __init__(
        self, actual: Array, expected: Array, rtol: float, atol: float, dtype: str = "", mask: Array | None = None
    ) -> None:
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
        self.selection = Selection(self.shape, mask)
        self.count = self.selection.count
        self.precision = _coarsest_precision(dtype, actual.dtype.name, expected.dtype.name)
        self._wide = np.complex128 if "complex" in kinds else np.float64
        self.sample = self.at(self.selection.positions(_sample_positions(self.count))).finite()

    def at(self, positions: Array) -> Values:
        index = self.index(positions)
        return Values(positions, self.actual[index].astype(self._wide), self.expected[index].astype(self._wide))

    def index(self, positions: Any) -> tuple[Any, ...]:
        return np.unravel_index(positions, self.shape)

    def place(self, position: int) -> str:
        return str([int(index) for index in self.index(position)])

    def blocks(self) -> Iterator[Values]:
        for start, actual, expected in blocks(self.actual, self.expected, self.selection, self._wide, self._wide):
            yield Values(self.selection.positions(np.arange(start, start + len(actual))), actual, expected)

    def allowed(self, expected: Array) -> Array:
        allowed: Array = self.atol + self.rtol * np.abs(expected)
        return allowed


def _sample_positions(size: int) -> Array:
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


class Precision(NamedTuple):
    """A floating-point format."""

    name: str
    bits: int  # of the fraction
    smallest: float  # above zero

    @property
    def epsilon(self) -> float:
        return 2.0**-self.bits

    @property
    def slack(self) -> float:
        """The relative error that any one element of this type may have, whatever the others show."""
        return self.epsilon * (32 if self.bits > 10 else 4 if self.bits == 10 else 1)

    def spacing(self, values: Array) -> Array:
        """One unit in the last place (ULP) of each value."""
        size = np.maximum(np.abs(values), self.smallest)
        spacing: Array = np.maximum(np.ldexp(self.epsilon / 2, np.frexp(size)[1]), self.smallest)
        return spacing

    def holds(self, values: Array) -> bool:
        steps = (part / self.spacing(part) for part in parts(values))
        return all((step == np.rint(step)).all() for step in steps)


FLOAT64 = Precision("float64", 52, 2.0**-1074)
FLOAT32 = Precision("float32", 23, 2.0**-149)
TF32 = Precision("TF32", 10, 2.0**-136)
FLOAT16 = Precision("float16", 10, 2.0**-24)
BFLOAT16 = Precision("bfloat16", 7, 2.0**-133)
BY_NAME = {"float32": FLOAT32, "complex64": FLOAT32, "float16": FLOAT16, "bfloat16": BFLOAT16}


def _coarsest_precision(*types: str) -> Precision:
    return min(map(_named, types), key=lambda precision: precision.bits)


def _named(name: str) -> Precision:
    narrow = re.match(r"float\d_?e(\d)m(\d)", name)
    if not narrow:
        return BY_NAME.get(name, FLOAT64)
    exponent, bits = map(int, narrow.groups())
    return Precision(name, bits, 2.0 ** (2 - 2 ** (exponent - 1) - bits))


def parts(values: Array) -> list[Array]:
    """The real and the imaginary part, or just the values."""
    return [values.real, values.imag] if values.dtype.kind == "c" else [values]


def rms(values: Array) -> float:
    size = np.abs(values)
    peak = float(size.max(initial=0))
    return peak * float(np.sqrt(np.mean((size / peak) ** 2))) if peak else 0.0
