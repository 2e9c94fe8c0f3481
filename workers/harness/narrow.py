"""The ONNX element types that numpy lacks, decoded by table so that the environment needs no ml_dtypes."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np


class Narrow(NamedTuple):
    name: str
    bits: int
    mantissa: int = 0
    bias: int = 0

    def unpack(self, raw: memoryview, count: int) -> Any:
        codes: Any = np.frombuffer(raw, "<u2" if self.bits == 16 else "u1")
        if self.bits < 8:
            planes = np.unpackbits(codes, bitorder="little")[: count * self.bits].reshape(count, self.bits)
            codes = np.packbits(planes, axis=1, bitorder="little").reshape(count)
        return _values(self)[codes]


NARROW_TYPES = {
    16: Narrow("bfloat16", 16, 7, 127),
    17: Narrow("float8_e4m3fn", 8, 3, 7),
    18: Narrow("float8_e4m3fnuz", 8, 3, 8),
    19: Narrow("float8_e5m2", 8, 2, 15),
    20: Narrow("float8_e5m2fnuz", 8, 2, 16),
    21: Narrow("uint4", 4),
    22: Narrow("int4", 4),
    23: Narrow("float4_e2m1fn", 4, 1, 1),
    24: Narrow("float8_e8m0fnu", 8, 0, 127),
    25: Narrow("uint2", 2),
    26: Narrow("int2", 2),
    27: Narrow("float6_e2m3fn", 6, 3, 1),
    28: Narrow("float6_e3m2fn", 6, 2, 3),
}


@lru_cache(maxsize=None)
def _values(kind: Narrow) -> Any:
    """The value of every code."""
    codes = np.arange(1 << kind.bits)
    sign_bit = 1 << kind.bits - 1
    if "int" in kind.name:
        return (codes if kind.name.startswith("u") else (codes ^ sign_bit) - sign_bit).astype(np.int8)
    if kind.name.endswith("fnu"):  # powers of two, with no sign
        return np.append(2.0 ** (codes[:-1] - kind.bias), np.nan).astype(np.float32)
    magnitude = codes & sign_bit - 1
    exponent, fraction = divmod(magnitude, 1 << kind.mantissa)
    values = ((exponent > 0) + fraction / (1 << kind.mantissa)) * 2.0 ** (np.maximum(exponent, 1) - kind.bias)
    if kind.name.endswith("fnuz"):
        values[sign_bit] = np.nan
    elif not kind.name.endswith("fn"):
        top = exponent == exponent.max()
        values[top] = np.where(fraction[top] == 0, np.inf, np.nan)
    elif kind.bits == 8:
        values[magnitude == sign_bit - 1] = np.nan
    return np.where(codes & sign_bit, -values, values).astype(np.float32)
