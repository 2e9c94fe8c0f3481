"""For backends that have onnx anyway, and expect arrays as their version of it makes them."""

from __future__ import annotations

from typing import Any

import onnx
from onnx import numpy_helper

from ..tensors import Tensor, convert


def to_arrays(inputs: dict[str, Any]) -> dict[str, Any]:
    return {name: convert(value, _to_array) for name, value in inputs.items()}


def _to_array(tensor: Tensor) -> Any:
    return numpy_helper.to_array(onnx.TensorProto.FromString(bytes(tensor.encoded))).copy()
