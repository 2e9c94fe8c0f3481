"""Small models with known answers, and `allclose diff` in this process."""

import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tracker.cli import main

WIDTH = 32


class Ended(NamedTuple):
    status: int
    output: str
    errors: str

    @property
    def json(self):
        assert self.status == 0, self.errors
        return json.loads(self.output, parse_constant=lambda name: 1 / 0)

    @property
    def refusal(self):
        """The last line; those before it are progress."""
        assert (self.status > 0, self.output) == (True, "")
        return self.errors.splitlines()[-1]


def diff(*arguments):
    output, errors, status = StringIO(), StringIO(), 0
    with (
        patch.object(sys, "argv", ["allclose", "diff", *map(str, arguments)]),
        patch("signal.signal"),
        redirect_stdout(output),
        redirect_stderr(errors),
    ):
        try:
            main()
        except SystemExit as end:
            status = end.code or 0
    return Ended(status, output.getvalue(), errors.getvalue())


def save(path, nodes, inputs, outputs, constants=None):
    """Inputs and outputs are float32, with these shapes."""

    def declare(shapes):
        return [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in shapes.items()]

    weights = [numpy_helper.from_array(value, name) for name, value in (constants or {}).items()]
    graph = helper.make_graph(nodes, "test", declare(inputs), declare(outputs), weights)
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def network(path, dtype=np.float32, wrong="", prefix="/block"):
    """Three layers that compute in `dtype`. The activation named `wrong` is a Softsign in place of a Tanh."""
    generator, weights = np.random.default_rng(0), {}
    nodes = [helper.make_node("Cast", ["x"], ["a0"], "in", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))]
    for n in range(3):
        weights[f"w{n}"] = (generator.standard_normal((WIDTH, WIDTH)) / WIDTH**0.5).astype(dtype)
        name = f"{prefix}.{n}/act"
        nodes.append(helper.make_node("MatMul", [f"a{n}", f"w{n}"], [f"m{n}"], f"{prefix}.{n}/dense"))
        nodes.append(helper.make_node("Softsign" if name == wrong else "Tanh", [f"m{n}"], [f"a{n + 1}"], name))
    nodes.append(helper.make_node("Cast", ["a3"], ["y"], "out", to=onnx.TensorProto.FLOAT))
    return save(path, nodes, {"x": ["batch", WIDTH]}, {"y": ["batch", WIDTH]}, weights)


def badly_folded(path):
    """ONNX Runtime folds the factor into the weights, which overflows them."""
    nodes = [
        helper.make_node("Abs", ["x"], ["size"], "abs"),
        helper.make_node("Mul", ["size", "tiny"], ["small"], "shrink"),
        helper.make_node("Conv", ["small", "w"], ["c"], "conv"),
        helper.make_node("Mul", ["c", "k"], ["large"], "grow"),
        helper.make_node("Neg", ["large"], ["y"], "neg"),
    ]
    constants = {"tiny": ((), 1e-30), "w": ((1, 1, 1, 1), 1e30), "k": ((1, 1, 1), 1e10)}
    arrays = {name: np.full(*each, np.float32) for name, each in constants.items()}
    return save(path, nodes, {"x": [1, 1, 4, 4]}, {"y": [1, 1, 4, 4]}, arrays)
