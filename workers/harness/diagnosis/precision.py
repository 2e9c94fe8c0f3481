"""Floating-point formats."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from ..differences import Array


class Precision(NamedTuple):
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


def precision_of(*types: str) -> Precision:
    """The coarsest of them."""
    return min(map(_named, types), key=lambda precision: precision.bits)


def _named(name: str) -> Precision:
    narrow = re.match(r"float\d_?e(\d)m(\d)", name)
    if not narrow:
        return BY_NAME.get(name, FLOAT64)
    exponent, bits = map(int, narrow.groups())
    return Precision(name, bits, 2.0 ** (2 - 2 ** (exponent - 1) - bits))


def parts(values: Array) -> list[Array]:
    return [values.real, values.imag] if values.dtype.kind == "c" else [values]


def rms(values: Array) -> float:
    size = np.abs(values)
    peak = float(size.max(initial=0))
    return peak * float(np.sqrt(np.mean((size / peak) ** 2))) if peak else 0.0
