"""A model's main graph: what reads what, and how to cut some nodes out of it as a model of their own."""

import math
import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from workers.shared.sides import Tensors

CONVERSIONS = {"Cast", "CastLike", "Identity", "QuantizeLinear", "DequantizeLinear"}  # the same numbers, stored anew
MAKE_NO_TENSOR = {"SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert", "SequenceMap"}
MAKE_NO_TENSOR |= {"SplitToSequence", "Optional", "ZipMap"}
RANDOM = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial"}
FIRST_IR_WITH_PLAIN_INITIALIZERS = 4  # before it, each must be an input too
LARGE = 2**20  # elements

Value = Callable[[str], Any]


class Graph:
    def __init__(self, model: onnx.ModelProto, inputs: Container[str]) -> None:
        """Takes the names of the inputs that are fed. Puts the model's nodes in the order of evaluation."""
        _sort(model.graph)
        self.model = model
        self.nodes = list(model.graph.node)
        self.reads = [read_by(node) for node in self.nodes]
        self.producer = {name: index for index, node in enumerate(self.nodes) for name in node.output if name}
        self.inputs = [value.name for value in model.graph.input if value.name in inputs]
        self.outputs = [value.name for value in model.graph.output]
        self.constants = {name: tensor for name, tensor in _constants(model.graph) if name not in inputs}
        self.readers: dict[str, list[int]] = {}  # dead nodes are none
        for index in self.cone(self.outputs):
            for name in self.reads[index]:
                self.readers.setdefault(name, []).append(index)
        self.weights = set(self.constants)  # with their conversions, and what is made of large ones alone
        self.variable = set(self.inputs)  # what depends on the inputs' values, and not only on their shapes
        for node, reads in zip(self.nodes, self.reads, strict=True):
            is_large = any(math.prod(self.constants[name].dims) > LARGE for name in reads if name in self.constants)
            if (node.op_type in CONVERSIONS or is_large) and self.weights.issuperset(reads):
                self.weights.update(node.output)
            elif node.op_type not in ("Shape", "Size") and not self.variable.isdisjoint(reads):
                self.variable.update(node.output)
        self.tensors = [name for name in self.producer if self._is_worth_comparing(name)]
        self.random = {name for name in self.tensors if any(n.op_type in RANDOM for n in self.within(self.maker(name)))}

    def maker(self, name: str) -> onnx.NodeProto:
        """An empty node for an input or an initializer."""
        return self.nodes[self.producer[name]] if name in self.producer else onnx.NodeProto()

    def cone(self, outputs: Iterable[str], given: Container[str] = ()) -> list[int]:
        """The nodes that compute these tensors from the given ones, the inputs and the constants."""
        found: set[int] = set()
        waiting = list(outputs)
        while waiting:
            index = self.producer.get(waiting.pop())
            if index is not None and index not in found:
                found.add(index)
                waiting += (name for name in self.reads[index] if name not in given and name not in self.constants)
        return sorted(found)

    def taken_by(self, nodes: Iterable[int]) -> list[str]:
        return list(dict.fromkeys(name for index in nodes for name in self.reads[index]))

    def cut(self, outputs: Sequence[str], given: Container[str], value: Value) -> tuple[onnx.ModelProto, Tensors]:
        """The cone as a model, and its inputs.

        Nodes read a given tensor's `value` even where the cut also computes it, so a cut may be many separate pieces.
        Nodes and their outputs keep their names.
        """
        kept = self.cone(outputs, given)
        made = {name for index in kept for name in self.nodes[index].output}
        taken = self.taken_by(kept)
        renamed = {name: f"{name}/given" for name in taken if name in given and name in made}
        graph = onnx.GraphProto(name="cut", node=[self.nodes[index] for index in kept])
        for node in graph.node:
            rename_reads(node, renamed)
        feeds = {}
        for name in taken:
            if name in self.constants and name not in made:
                graph.initializer.append(self.constants[name])
                graph.initializer[-1].name = name
            elif name in given or name in self.inputs:
                array, alias = value(name), renamed.get(name, name)
                # Backends need shapes, axes and pads at compile time, and fuse only around constants.
                if name not in self.variable and isinstance(array, np.ndarray) and array.size <= LARGE:
                    graph.initializer.append(numpy_helper.from_array(array, alias))
                else:
                    graph.input.append(self.declare(name, array))
                    graph.input[-1].name, feeds[alias] = alias, array
        graph.sparse_initializer.extend(
            each for each in self.model.graph.sparse_initializer if each.values.name in taken
        )
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        version = max(self.model.ir_version, FIRST_IR_WITH_PLAIN_INITIALIZERS)
        cut = onnx.ModelProto(ir_version=version, opset_import=self.model.opset_import, graph=graph)
        cut.functions.extend(self.functions_of(graph.node))
        return cut, feeds

    def declare(self, name: str, value: Any) -> onnx.ValueInfoProto:
        if isinstance(value, np.ndarray):
            return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        if name in self.types:
            return onnx.ValueInfoProto(name=name, type=self.types[name])
        element_type = helper.np_dtype_to_tensor_dtype(value[0].dtype if value else np.dtype("float32"))
        return helper.make_tensor_sequence_value_info(name, element_type, None)

    @cached_property
    def types(self) -> dict[str, onnx.TypeProto]:
        """Those that the model declares, or that onnx can infer."""
        try:
            graph = onnx.shape_inference.infer_shapes(self.model).graph
        except onnx.shape_inference.InferenceError:
            graph = self.model.graph
        return {value.name: value.type for value in (*graph.value_info, *graph.input, *graph.output)}

    def functions_of(self, nodes: Iterable[onnx.NodeProto]) -> list[onnx.FunctionProto]:
        """The model's own functions that these nodes call, however indirectly."""
        unused = list(self.model.functions)
        waiting = list(nodes_within(nodes)) if unused else []
        while waiting:
            node = waiting.pop()
            for function in [each for each in unused if (each.domain, each.name) == (node.domain, node.op_type)]:
                unused.remove(function)
                waiting += nodes_within(function.node)
        return [function for function in self.model.functions if function not in unused]

    def within(self, node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
        """The node, with all those of its subgraphs and functions."""
        return nodes_within([node, *(inner for function in self.functions_of([node]) for inner in function.node)])

    def _is_worth_comparing(self, name: str) -> bool:
        if name in self.outputs:
            return True
        return name in self.readers and name not in self.weights and self.maker(name).op_type not in MAKE_NO_TENSOR


def name_of(node: onnx.NodeProto) -> str:
    return str(node.name or next(filter(None, node.output)))


def is_quantised(node: onnx.NodeProto) -> bool:
    """As ONNX and ONNX Runtime name their operators: QLinearConv, QGemm, MatMulInteger, DynamicQuantizeMatMul."""
    return bool(re.search(r"^Q[A-Z]|[Qq]uantize|Integer|NBits", node.op_type))


def nodes_within(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """These and those of their subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nodes_within(graph.node)


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [graph for each in node.attribute for graph in ([each.g] if each.HasField("g") else each.graphs)]


def read_by(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and what its subgraphs take from the graph around them."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        local = _defined_in(graph)
        names += (name for inner in graph.node for name in read_by(inner) if name not in local)
        names += (value.name for value in graph.output if value.name not in local)
    return list(dict.fromkeys(names))


def rename_reads(node: onnx.NodeProto, renamed: dict[str, str]) -> None:
    node.input[:] = [renamed.get(name, name) for name in node.input]
    for graph in subgraphs(node):
        local = _defined_in(graph)
        outer = {name: new for name, new in renamed.items() if name not in local}
        for inner in graph.node:
            rename_reads(inner, outer)
        for value in graph.output:
            value.name = outer.get(value.name, value.name)


def _defined_in(graph: onnx.GraphProto) -> set[str]:
    outputs = {name for node in graph.node for name in node.output}
    return outputs | {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}


def _constants(graph: onnx.GraphProto) -> Iterator[tuple[str, onnx.TensorProto]]:
    """Initializers and the values of Constant nodes, which are all the same to the nodes that read them."""
    yield from ((tensor.name, tensor) for tensor in graph.initializer)
    for node in graph.node:
        if node.op_type == "Constant" and len(node.attribute) == 1:
            name, value = node.attribute[0].name, helper.get_attribute_value(node.attribute[0])
            if name == "value":
                yield node.output[0], value
            elif name.startswith(("value_int", "value_float")):
                yield node.output[0], numpy_helper.from_array(np.array(value, "i8" if "int" in name else "f4"))


def _sort(graph: onnx.GraphProto) -> None:
    """Converters append their casts, and ONNX Runtime takes nodes in any order. A sorted graph stays as it is."""
    nodes = list(graph.node)
    producer = {name: index for index, node in enumerate(nodes) for name in node.output}
    order: dict[int, None] = {}
    seen: set[int] = set()
    waiting = list(reversed(range(len(nodes))))
    while waiting:
        index = waiting[-1]
        if index in seen:
            order[waiting.pop()] = None
        else:
            seen.add(index)
            before = {producer[name] for name in read_by(nodes[index]) if name in producer}
            waiting += sorted(before - seen, reverse=True)
    if list(order) != sorted(order):
        ordered = onnx.GraphProto(node=[nodes[index] for index in order])
        graph.ClearField("node")
        graph.node.extend(ordered.node)
