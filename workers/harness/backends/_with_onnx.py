"""For backends that have onnx anyway, and expect arrays as their version of it makes them."""

from __future__ import annotations

from typing import Any

import onnx
from onnx import numpy_helper

from ..narrow import NARROW_TYPES
from ..tensors import Tensor, convert


def to_arrays(inputs: dict[str, Any]) -> dict[str, Any]:
    return {name: convert(value, _to_array) for name, value in inputs.items()}


def _to_array(tensor: Tensor) -> Any:
    proto = onnx.TensorProto.FromString(bytes(tensor.encoded))
    narrow = NARROW_TYPES.get(tensor.element_type)
    if narrow and narrow.bits in (4, 8, 16):  # onnx 1.17 ignores their raw data, and returns uninitialised memory
        proto.ClearField("raw_data")
        proto.int32_data.extend(tensor.raw.cast("H") if narrow.bits == 16 else tensor.raw)
    return numpy_helper.to_array(proto).copy()
