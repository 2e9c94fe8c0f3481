"""A small model, a copy that is slightly wrong, and inputs with padding."""

import numpy as np
import onnx
from onnx import helper

from tests.investigations.experiments.models import make_model

ROWS = ["batch", 4]


def write_models(folder):
    """Gives the paths of the copy, the original and the inputs. The copy is wrong by 1% of each value."""
    folder.mkdir(exist_ok=True)
    inputs = {"x": (onnx.TensorProto.FLOAT, ROWS), "mask": (onnx.TensorProto.INT64, ["batch"])}
    nodes = [helper.make_node("Mul", ["x", "scale"], ["scaled"]), helper.make_node("Neg", ["scaled"], ["y"])]
    for name, scale in (("copy", 1.01), ("original", 1)):
        model = make_model(nodes, inputs, {"y": (onnx.TensorProto.FLOAT, ROWS)}, {"scale": np.array(scale, np.float32)})
        onnx.save(model, folder / f"{name}.onnx")
    np.savez(folder / "sentences.npz", x=np.arange(12, dtype=np.float32).reshape(3, 4), mask=np.array([1, 1, 0]))
    return folder / "copy.onnx", folder / "original.onnx", folder / "sentences.npz"
