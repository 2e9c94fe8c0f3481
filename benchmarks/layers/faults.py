"""Forty faults for MiniLM. Each changes one node, which keeps its name, in the float32 model or its float16 copy."""

from functools import partial

import numpy as np
import onnx
from onnx import helper, numpy_helper


def plant(model, name, change):
    """A changed copy, and the names of the nodes that may be blamed: the node, and any that the fault put behind it."""
    faulty = onnx.ModelProto()
    faulty.CopyFrom(model)
    [node] = [node for node in faulty.graph.node if node.name == name]
    change(faulty.graph, node)
    return faulty, {name} | {node.name for node in faulty.graph.node} - {node.name for node in model.graph.node}


def becomes(op_type, inputs=slice(None)):
    def change(graph, node):
        node.op_type, node.input[:] = op_type, node.input[inputs]

    return change


def swapped(graph, node):
    node.input[:] = node.input[::-1]


def attribute(name, value):
    def change(graph, node):
        kept = [each for each in node.attribute if each.name != name]
        del node.attribute[:]
        node.attribute.extend([*kept, helper.make_attribute(name, value)])

    return change


def operand(position, edit):
    """The node gets its own changed copy of a weight or a constant."""

    def change(graph, node):
        constants = {each.output[0]: each.attribute[0].t for each in graph.node if each.op_type == "Constant"}
        value = numpy_helper.to_array(
            (constants | {each.name: each for each in graph.initializer})[node.input[position]]
        )
        node.input[position] = "planted"
        graph.initializer.append(numpy_helper.from_array(np.asarray(edit(value.copy()), value.dtype), "planted"))

    return change


def reads(position, tensor):
    def change(graph, node):
        node.input[position] = tensor

    return change


def followed_by(op_type, *constants):
    """As if the node's kernel did something more to its result."""

    def change(graph, node):
        dtype = helper.tensor_dtype_to_np_dtype(graph.initializer[-1].data_type)  # of the model's weights
        tensors = [numpy_helper.from_array(np.asarray(c, dtype), f"planted{i}") for i, c in enumerate(constants)]
        graph.initializer.extend(tensors)
        after = helper.make_node(op_type, ["sound", *(each.name for each in tensors)], node.output[:], "after")
        node.output[0] = "sound"
        graph.node.insert(list(graph.node).index(node) + 1, after)

    return change


def put(index, new, value):
    value[index] = new
    return value


def at(shape, index, value, elsewhere):
    return put(index, value, np.full(shape, elsewhere, np.float32))


def in_bits(bits, value):
    step = np.abs(value).max() / 2 ** (bits - 1)
    return np.round(value / step) * step


def layer(number, name):
    return f"/encoder/layer.{number}/{name}"


GELU, SELF, NORM = "intermediate/intermediate_act_fn", "attention/self", "attention/output/LayerNorm"
FAULTS = {
    "Sub for a residual Add": (layer(1, "output/Add"), becomes("Sub")),
    "Tanh for Erf": (layer(3, f"{GELU}/Erf"), becomes("Tanh")),
    "Mul for Div": (layer(0, f"{GELU}/Div"), becomes("Mul")),
    "ReduceMax for ReduceMean": (layer(2, f"{NORM}/ReduceMean"), becomes("ReduceMax")),
    "ReduceSum for ReduceMean": (layer(4, "output/LayerNorm/ReduceMean_1"), becomes("ReduceSum")),
    "No square root": (layer(5, f"{NORM}/Sqrt"), becomes("Identity")),
    "No bias": (layer(2, "intermediate/dense/Add"), becomes("Identity", slice(1, 2))),
    "No residual": (layer(4, "attention/output/Add"), becomes("Identity", slice(1))),
    "No attention mask": (layer(3, f"{SELF}/Add"), becomes("Identity", slice(1))),
    "Hardmax for Softmax": (layer(5, f"{SELF}/Softmax"), becomes("Hardmax")),
    "Swapped operands": (layer(0, "output/LayerNorm/Sub"), swapped),
    "Sigmoid for Erf": (layer(1, f"{GELU}/Erf"), becomes("Sigmoid")),
    "Mean over the wrong axis": (layer(3, "output/LayerNorm/ReduceMean"), attribute("axes", [1])),
    "Softmax over the heads": (layer(2, f"{SELF}/Softmax"), attribute("axis", 1)),
    "Keys for values": (layer(4, f"{SELF}/Reshape_1"), reads(0, layer(4, f"{SELF}/key/Add_output_0"))),
    "A stale residual": (layer(5, "output/Add"), reads(1, layer(4, "output/LayerNorm/Add_1_output_0"))),
    "A large epsilon": ("/embeddings/LayerNorm/Add", operand(1, lambda value: 1e-3)),
    "The wrong attention scale": (layer(0, f"{SELF}/Div"), operand(1, lambda value: 8)),
    "A weak mask": ("/Mul", operand(1, lambda value: -2)),
    "Abs for a square": (layer(1, f"{NORM}/Pow"), becomes("Abs", slice(1))),
    "0.51 for a half": (layer(4, f"{GELU}/Mul_1"), operand(1, lambda value: 0.51)),
    "Positions off by one": ("/embeddings/Slice", operand(0, lambda value: np.minimum(value + 1, 511))),
    "Transposed weights": (layer(3, f"{SELF}/query/MatMul"), operand(1, np.transpose)),
    "Weights 2% too large": (layer(1, "intermediate/dense/MatMul"), operand(1, lambda value: value * 1.02)),
    "Weights in 6 bits": (layer(2, f"{SELF}/value/MatMul"), operand(1, partial(in_bits, 6))),
    "A column left out": (layer(0, "output/dense/MatMul"), operand(1, partial(put, np.s_[:, -1], 0))),
    "The last 16 products left out": (layer(5, "output/dense/MatMul"), operand(1, partial(put, np.s_[-16:], 0))),
    "One wrong weight": (layer(3, "attention/output/dense/MatMul"), operand(1, partial(put, (7, 11), 2))),
    "One wrong embedding": ("/embeddings/word_embeddings/Gather", operand(0, partial(put, 4419, 0))),
    "A shifted bias": (layer(4, f"{SELF}/value/Add"), operand(0, lambda value: np.roll(value, 1))),
    "A reversed gain": (layer(2, "output/LayerNorm/Mul"), operand(1, lambda value: value[::-1])),
    "A bias in the last node": (layer(5, "output/LayerNorm/Add_1"), operand(1, lambda value: value + 0.05)),
    "A result 1% too large": (layer(0, f"{SELF}/MatMul_1"), followed_by("Mul", 1.01)),
    "An offset": (layer(1, f"{GELU}/Erf"), followed_by("Add", 0.02)),
    "A clipped result": (layer(3, "intermediate/dense/Add"), followed_by("Clip", -2, 2)),
    "A stray Relu": (layer(5, f"{SELF}/key/Add"), followed_by("Relu")),
    "One channel negated": (layer(4, "output/dense/Add"), followed_by("Mul", at(384, 100, -1, 1))),
    "One wrong element": (layer(2, "output/Add"), followed_by("Add", at((4, 18, 384), (1, 3, 5), 3, 0))),
    "One NaN": (layer(1, f"{SELF}/value/Add"), followed_by("Add", at((4, 18, 384), (0, 2, 9), np.nan, 0))),
    "One head unwritten": (layer(3, f"{SELF}/MatMul_1"), followed_by("Mul", at((12, 1, 1), 11, 0, 1))),
}
