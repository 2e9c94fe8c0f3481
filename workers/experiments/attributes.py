"""Finds attributes that a backend ignores: without one of them, the reference gives what the backend gives."""

from collections.abc import Callable, Iterator, Sequence

import onnx

from workers.layers.graph import nodes_within

Attribute = tuple[str, str]  # the operator and the attribute's name


def attributes_of(model: onnx.ModelProto, suspects: Sequence[int]) -> list[Attribute]:
    nodes = (node for node in _nodes(model, suspects) if node.op_type != "Constant")
    return sorted({(node.op_type, attribute.name) for node in nodes for attribute in node.attribute})


def ignored_attributes(
    model: onnx.ModelProto, suspects: Sequence[int], explains: Callable[[onnx.ModelProto], bool]
) -> Iterator[Attribute]:
    """Of the nodes under suspicion. `explains` runs a changed model on the reference."""
    return (
        each for each in attributes_of(model, suspects) if any(map(explains, _copies_without(model, each, suspects)))
    )


def _copies_without(model: onnx.ModelProto, attribute: Attribute, suspects: Sequence[int]) -> Iterator[onnx.ModelProto]:
    """A backend may ignore it on every node of that operator, or only on those under suspicion."""
    operator, name = attribute
    dropped_before = 0
    for scope in (range(len(model.graph.node)), suspects):
        changed = onnx.ModelProto()
        changed.CopyFrom(model)
        nodes = [node for node in _nodes(changed, scope) if node.op_type == operator]
        dropped = [(node, each) for node in nodes for each in node.attribute if each.name == name]
        for node, each in dropped:
            node.attribute.remove(each)
        if len(dropped) != dropped_before:
            yield changed
        dropped_before = len(dropped)


def _nodes(model: onnx.ModelProto, chosen: Sequence[int]) -> Iterator[onnx.NodeProto]:
    in_functions = [node for function in model.functions for node in function.node]
    return nodes_within([*(model.graph.node[index] for index in chosen), *in_functions])
