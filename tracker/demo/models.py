"""The demo's models. Each has one input, `x`, and one output, `y`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from onnx import NodeProto, helper, numpy_helper
from onnx.helper import make_node

from tracker.conformance.generate import write_case

Array = NDArray[Any]


@dataclass(frozen=True)
class Example:
    nodes: list[NodeProto]
    x: Array
    y: Array  # rounded to the type of x when written
    constants: dict[str, Array] = field(default_factory=dict)
    opset: int = 17  # old releases load nothing as new as onnx's default

    def write(self, folder: Path, name: str, rtol: float, atol: float) -> None:
        element_type = helper.np_dtype_to_tensor_dtype(self.x.dtype)
        graph = helper.make_graph(
            self.nodes,
            name,
            inputs=[helper.make_tensor_value_info("x", element_type, self.x.shape)],
            outputs=[helper.make_tensor_value_info("y", element_type, self.y.shape)],
            initializer=[numpy_helper.from_array(value, key) for key, value in self.constants.items()],
        )
        opsets = [helper.make_opsetid("", self.opset)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=helper.find_min_ir_version_for(opsets))
        write_case(folder, model, [([self.x], [self.y.astype(self.x.dtype)])], rtol, atol)


def _counting(first: int, *shape: int) -> Array:
    return np.arange(first, first + np.prod(shape), dtype=np.float32).reshape(shape)


def _windows(image: Array, height: int, width: int) -> Array:
    """The window around each pixel, with zeros beyond the edges, flattened along a new last axis."""
    padded = np.pad(image.astype(np.float64), [(0, 0), (0, 0), (height // 2,) * 2, (width // 2,) * 2])
    return sliding_window_view(padded, (1, 1, height, width)).reshape(*image.shape, -1)


def _pad_then_pool(x: Array, y: Array, operator: str, **attributes: Any) -> Example:
    pad = make_node("Pad", ["x", "pads"], ["padded"])
    pool = make_node(operator, ["padded"], ["y"], kernel_shape=[3, 3], **attributes)
    return Example([pad, pool], x, y, {"pads": np.array([0, 0, 1, 1, 0, 0, 1, 1], np.int64)})


def avgpool_same_end_pad() -> Example:
    x = _counting(0, 1, 1, 6, 2)
    pool = make_node("AveragePool", ["x"], ["y"], kernel_shape=[5, 1], auto_pad="SAME_LOWER", count_include_pad=1)
    return Example([pool], x, _windows(x, 5, 1).mean(axis=-1), opset=19)


def pad_maxpool_fusion() -> Example:
    x = -_counting(1, 1, 1, 4, 4)
    return _pad_then_pool(x, _windows(x, 3, 3).max(axis=-1), "MaxPool")


def pad_avgpool_fusion() -> Example:
    x = _counting(1, 1, 1, 4, 4)
    return _pad_then_pool(x, _windows(x, 3, 3).mean(axis=-1), "AveragePool", pads=[0, 0, 0, 0], count_include_pad=0)


def min_nan_scalar() -> Example:
    x, limit = np.array([[np.nan], [1], [20]], np.float32), np.array([10], np.float32)
    return Example([make_node("Min", ["x", "limit"], ["y"])], x, np.minimum(x, limit), {"limit": limit})


def layernorm_large_mean() -> Example:
    x = np.add.outer([0.0, 1000, 4000, 40000], np.arange(4))
    y = (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + 1e-5)
    normalize = make_node("LayerNormalization", ["x", "scale", "bias"], ["y"])
    constants = {"scale": np.ones(4, np.float32), "bias": np.zeros(4, np.float32)}
    return Example([normalize], x.astype(np.float32), y, constants)


def gemm_identity_transpose() -> Example:
    x = _counting(1, 3, 3)
    weights = np.array([[1, 0, 2], [0, 1, -1], [3, 1, 0]], np.float32)
    bias = np.array([0.5, 1, 1.5], np.float32)
    nodes = [
        make_node("Transpose", ["x"], ["unchanged"], perm=[0, 1]),
        make_node("MatMul", ["unchanged", "weights"], ["product"]),
        make_node("Add", ["product", "bias"], ["y"]),
    ]
    return Example(nodes, x, x @ weights + bias, {"weights": weights, "bias": bias})


def mod_int_min_crash() -> Example:
    x, divisor = np.array([-(2**31), 7, -7, 9], np.int32), np.array([-1, 3, 3, -4], np.int32)
    return Example([make_node("Mod", ["x", "divisor"], ["y"])], x, x.astype(np.int64) % divisor, {"divisor": divisor})


def reducesum_f32_long() -> Example:
    x, length = np.array([0.1], np.float32), np.array([2**23], np.int64)
    nodes = [make_node("Expand", ["x", "length"], ["copies"]), make_node("ReduceSum", ["copies"], ["y"], keepdims=0)]
    return Example(nodes, x, (x.astype(np.float64) * length).reshape(()), {"length": length})


def dft_length_ten() -> Example:
    x = _counting(0, 1, 10, 10, 1)
    spectrum = np.fft.fft(x.astype(np.float64), axis=1)
    y = np.concatenate([spectrum.real, spectrum.imag], axis=-1)
    return Example([make_node("DFT", ["x"], ["y"], axis=1)], x, y)
