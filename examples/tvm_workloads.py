"""Writes the workloads of apache/tvm issues 552 and 6588 as ONNX cases: python examples/tvm_workloads.py FOLDER.

The reports' own scripts need Relay or an old topi, which TVM no longer has. These have the same shapes and tolerances,
and run on any backend. Expected values are computed in float64, so the error shown is the backend's alone.
"""

import argparse
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Array = NDArray[np.float64]


class Workload(NamedTuple):
    nodes: list[onnx.NodeProto]  # from x, and w if there is one, to y
    inputs: list[Array]
    expected: Array
    atol: float = 0.0


def uniform(*shape: int) -> Array:
    """Values that float32 holds exactly."""
    return np.random.default_rng(shape).random(shape, np.float32).astype(np.float64)


def windows(x: Array, kernel: int, stride: int, pad: int) -> Array:
    """From batch, channel, y, x to the same with each window's two axes after them."""
    padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    return sliding_window_view(padded, (kernel, kernel), axis=(2, 3))[:, :, ::stride, ::stride]


def dense(batch: int, inputs: int, outputs: int) -> Workload:
    x, w = uniform(batch, inputs), uniform(outputs, inputs)
    return Workload([helper.make_node("Gemm", ["x", "w"], ["y"], transB=1)], [x, w], x @ w.T, atol=1e-7)


def conv2d(channels: int, size: int, filters: int, kernel: int, stride: int, pad: int) -> Workload:
    x, w = uniform(1, channels, size, size), uniform(filters, channels, kernel, kernel)
    node = helper.make_node("Conv", ["x", "w"], ["y"], strides=[stride] * 2, pads=[pad] * 4)
    return Workload([node], [x, w], np.einsum("ncyxij,fcij->nfyx", windows(x, kernel, stride, pad), w, optimize=True))


def depthwise_nhwc(channels: int, size: int, kernel: int, pad: int) -> Workload:
    x, w = uniform(1, size, size, channels), uniform(channels, 1, kernel, kernel)
    nodes = [
        helper.make_node("Transpose", ["x"], ["nchw"], perm=[0, 3, 1, 2]),
        helper.make_node("Conv", ["nchw", "w"], ["filtered"], group=channels, pads=[pad] * 4),
        helper.make_node("Transpose", ["filtered"], ["y"], perm=[0, 2, 3, 1]),
    ]
    patches = windows(x.transpose(0, 3, 1, 2), kernel, 1, pad)
    return Workload(nodes, [x, w], np.einsum("ncyxij,cij->nyxc", patches, w[:, 0]))


def average_pool(channels: int, size: int, kernel: int, stride: int) -> Workload:
    x = uniform(1, channels, size, size)
    node = helper.make_node("AveragePool", ["x"], ["y"], kernel_shape=[kernel] * 2, strides=[stride] * 2)
    return Workload([node], [x], windows(x, kernel, stride, 0).mean(axis=(4, 5)))


def workloads() -> dict[str, Workload]:
    return {
        "dense_8x512x128": dense(8, 512, 128),
        "conv2d_3x224_k7": conv2d(3, 224, filters=64, kernel=7, stride=3, pad=2),
        "conv2d_128x28_k3": conv2d(128, 28, filters=128, kernel=3, stride=1, pad=1),
        "conv2d_256x14_k3": conv2d(256, 14, filters=256, kernel=3, stride=1, pad=1),
        "depthwise_728x32_same": depthwise_nhwc(728, 32, kernel=3, pad=1),
        "depthwise_728x32_valid": depthwise_nhwc(728, 32, kernel=3, pad=0),
        "average_pool_256x32": average_pool(256, 32, kernel=2, stride=2),
    }


def write(folder: Path, workload: Workload) -> None:
    def declare(name: str, array: Array) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, array.shape)

    data = folder / "test_data_set_0"
    data.mkdir(parents=True, exist_ok=True)
    inputs = [declare(name, array) for name, array in zip("xw", workload.inputs, strict=False)]
    graph = helper.make_graph(workload.nodes, folder.name, inputs, [declare("y", workload.expected)])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, folder / "model.onnx")
    for number, array in enumerate(workload.inputs):
        onnx.save_tensor(numpy_helper.from_array(array.astype(np.float32)), data / f"input_{number}.pb")
    onnx.save_tensor(numpy_helper.from_array(workload.expected), data / "output_0.pb")
    (folder / "data.json").write_text(json.dumps({"rtol": 1e-5, "atol": workload.atol}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets one folder per case")
    target = parser.parse_args().folder
    for name, each in workloads().items():
        write(target / name, each)
