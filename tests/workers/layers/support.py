"""Small models of the usual kinds, their conversions, and sides that run in this process."""

import json
import os
from functools import partial

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from workers.bundles import pack_case
from workers.harness.judging import judge
from workers.layers import study
from workers.layers.graph import Graph
from workers.protocol import Findings, Outcome
from workers.shared.sides import RunError, Side

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime as ort


class Builder:
    """`b.Add(x, 1.0, name="n")` adds a node, and gives its output `n_out`. Numbers and arrays become weights."""

    def __init__(self, **inputs):
        self.inputs, self.nodes, self.weights, self.random = inputs, [], [], np.random.default_rng(0)

    def __getattr__(self, op_type):
        def add(*inputs, name=None, **attributes):
            name = name or f"{op_type}{len(self.nodes)}"
            inputs = [each if isinstance(each, str) else self.weight(each) for each in inputs]
            self.nodes.append(helper.make_node(op_type, inputs, [f"{name}_out"], name, **attributes))
            return f"{name}_out"

        return add

    def weight(self, value):
        value = np.asarray(value)
        value = value.astype(np.float32) if value.dtype == float else value
        self.weights.append(numpy_helper.from_array(value, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def normal(self, *shape, scale=None):
        return self.random.standard_normal(shape) * (scale or shape[0] ** -0.5)

    def dense(self, x, rows, columns, name):
        product = self.MatMul(x, self.normal(rows, columns), name=name)
        return self.Add(product, self.normal(columns, scale=0.1), name=f"{name}_bias")

    def model(self, *outputs, functions=()):
        """With its inputs."""
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for name, value in self.inputs.items()
        ]
        graph = helper.make_graph(self.nodes, "model", declared, [], self.weights)
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        opsets = [helper.make_opsetid("", 17), *(helper.make_opsetid(each.domain, 1) for each in functions)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=8, functions=functions)
        return onnx.shape_inference.infer_shapes(model), self.inputs


def floats(*shape):
    return np.random.default_rng(1).standard_normal(shape, np.float32)


def cnn():
    b = Builder(image=floats(2, 3, 16, 16))
    x = b.Relu(b.Conv("image", b.normal(8, 3, 3, 3, scale=0.2), b.normal(8), pads=[1] * 4, name="stem"), name="relu")
    y = b.Conv(x, b.normal(8, 8, 3, 3, scale=0.1), pads=[1] * 4, name="conv")
    y = b.BatchNormalization(y, 1 + b.normal(8), b.normal(8), b.normal(8), 1 + b.normal(8) ** 2, name="norm")
    x = b.MaxPool(b.LeakyRelu(b.Add(x, y, name="skip"), alpha=0.1, name="leaky"), kernel_shape=[2, 2], name="pool")
    x = b.Relu(b.Conv(x, b.normal(16, 8, 3, 3, scale=0.1), b.normal(16), strides=[2, 2], name="down"), name="relu2")
    x = b.Flatten(b.GlobalAveragePool(x, name="average"), name="flatten")
    return b.model(b.Gemm(x, b.normal(16, 10), b.normal(10), name="head"))


def transformer(layers=2, width=32, length=12):
    """As PyTorch exports a BERT, with padding in the second sentence."""
    ids = np.random.default_rng(1).integers(50, size=(2, length))
    b = Builder(ids=ids, mask=(np.arange(length) < [[length], [length // 2]]).astype(np.int64))

    def norm(x, name):
        centred = b.Sub(x, b.ReduceMean(x, axes=[-1], name=f"{name}_mean"), name=f"{name}_centre")
        variance = b.ReduceMean(b.Pow(centred, 2.0, name=f"{name}_square"), axes=[-1], name=f"{name}_variance")
        x = b.Div(centred, b.Sqrt(b.Add(variance, 1e-12, name=f"{name}_eps")), name=f"{name}_divide")
        return b.Add(b.Mul(x, 1 + b.normal(width), name=f"{name}_gain"), b.normal(width), name=f"{name}_shift")

    def heads(x, name, perm):
        split = b.Reshape(b.dense(x, width, width, name), [0, 0, 4, width // 4])
        return b.Transpose(split, perm=perm, name=f"{name}_heads")

    keep = b.Cast(b.Unsqueeze("mask", [1, 2]), to=TensorProto.FLOAT)
    mask = b.Mul(b.Sub(1.0, keep), np.finfo(np.float32).min, name="mask_fill")
    positions = b.Range(0, b.Gather(b.Shape("ids"), 1, name="length"), 1, name="positions")
    words = b.Gather(b.normal(50, width, scale=1), "ids", name="words")
    x = norm(b.Add(words, b.Gather(b.normal(2 * length, width, scale=1), positions)), "norm")
    for n in range(layers):
        scores = b.MatMul(heads(x, f"q{n}", [0, 2, 1, 3]), heads(x, f"k{n}", [0, 2, 3, 1]), name=f"scores{n}")
        scores = b.Add(b.Div(scores, (width / 4) ** 0.5, name=f"scale{n}"), mask, name=f"masked{n}")
        mixed = b.MatMul(b.Softmax(scores, axis=-1, name=f"softmax{n}"), heads(x, f"v{n}", [0, 2, 1, 3]))
        mixed = b.Reshape(b.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, width])
        x = norm(b.Add(b.dense(mixed, width, width, f"out{n}"), x, name=f"skip{n}"), f"first{n}")
        y = b.dense(x, width, 4 * width, f"up{n}")
        y = b.Mul(b.Mul(y, b.Add(b.Erf(b.Div(y, 2**0.5), name=f"erf{n}"), 1.0)), 0.5, name=f"gelu{n}")
        x = norm(b.Add(b.dense(y, 4 * width, width, f"down{n}"), x), f"second{n}")
    return b.model(x)


def copy(model):
    return onnx.ModelProto.FromString(model.SerializeToString())


def in_float16(model, **options):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    return convert_float_to_float16(copy(model), keep_io_types=True, **options)


def renamed(model):
    """All tensors but the inputs and outputs."""
    model = copy(model)
    graph, names = model.graph, {"": ""}
    names |= {value.name: value.name for value in (*graph.input, *graph.output)}
    for node in graph.node:
        for each in (node.input, node.output):
            each[:] = [names.setdefault(name, f"t{len(names)}") for name in each]
    for tensor in graph.initializer:
        tensor.name = names.get(tensor.name, tensor.name)
    graph.ClearField("value_info")
    return model


def fused(model, folder):
    """By ONNX Runtime's own optimiser, into its own operators."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "fused.onnx")
    ort.InferenceSession(model.SerializeToString(), options)
    return onnx.load(folder / "fused.onnx")


def quantised(model, inputs, folder, form):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        batches = iter([inputs])

        def get_next(self):
            return next(self.batches, None)

    paths = folder / "float.onnx", folder / "quantised.onnx"
    onnx.save(model, paths[0])
    if form == "dynamic":
        quantization.quantize_dynamic(*paths, weight_type=quantization.QuantType.QUInt8)
    else:
        types = {"activation_type": quantization.QuantType.QUInt8, "weight_type": quantization.QuantType.QUInt8}
        quantization.quantize_static(*paths, Reader(), quant_format=quantization.QuantFormat[form], **types)
    return onnx.load(paths[1])


def node_of(model, name):
    return next(node for node in model.graph.node if node.name == name)


def with_weight(model, name, position, change):
    model = copy(model)
    [tensor] = [each for each in model.graph.initializer if each.name == node_of(model, name).input[position]]
    value = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(change(value.copy()), value.dtype), tensor.name))
    return model


def with_node(model, name, op_type=None, inputs=slice(None), **attributes):
    """A copy in which a node has another operator, some of its inputs, or other attributes."""
    model = copy(model)
    node = node_of(model, name)
    node.op_type, node.input[:] = op_type or node.op_type, node.input[inputs]
    kept = [each for each in node.attribute if each.name not in attributes and not op_type]
    node.ClearField("attribute")
    node.attribute.extend([*kept, *(helper.make_attribute(*item) for item in attributes.items())])
    model.graph.ClearField("value_info")
    return model


def with_extra(model, name, op_type, *constants, **attributes):
    """A copy with a node named `extra` behind this one."""
    model = copy(model)
    node = node_of(model, name)
    tensors = [numpy_helper.from_array(value, f"extra{number}") for number, value in enumerate(constants)]
    inputs = [f"{name}_sound", *(tensor.name for tensor in tensors)]
    extra = helper.make_node(op_type, inputs, node.output[:1], "extra", **attributes)
    node.output[0] = inputs[0]
    model.graph.node.insert(list(model.graph.node).index(node) + 1, extra)
    model.graph.initializer.extend(tensors)
    return model


def run_in_numpy(path, inputs, optimize=True):
    """It rounds every node's output to float16, while onnxruntime's CPU keeps float32 between most nodes."""
    evaluator = ReferenceEvaluator(Graph(onnx.load(path), inputs).model)  # which sorts the nodes
    with np.errstate(all="ignore"):
        return dict(zip(evaluator.output_names, evaluator.run(None, inputs), strict=True))


def run(path, inputs, optimize=True, rewrite=None):
    """`rewrite` makes a faulty runtime: it changes each model before that runs."""
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        model = rewrite(onnx.load(path), optimize).SerializeToString() if rewrite else str(path)
        session = ort.InferenceSession(model, options)
        names = [value.name for value in onnx.load(path, load_external_data=False).graph.output]
        return dict(zip(names, session.run(names, inputs), strict=True))
    except Exception as error:
        raise RunError(Outcome.ERROR, str(error)) from error


class Trial:
    """A study of a model against another, or against itself without optimisations."""

    def __init__(
        self,
        folder,
        model,
        inputs,
        reference=None,
        rewrite=None,
        criteria=None,
        runtime=None,
        other_runtime=None,
        **saving,
    ):
        self.folder, self.rewrite = folder, rewrite
        paths = [folder / "subject.onnx", folder / ("reference.onnx" if reference else "subject.onnx")]
        for each, path in zip([model, reference] if reference else [model], paths, strict=False):
            onnx.save(copy(each), path, location=f"{path.stem}.data", **saving)
        subject = Side(paths[0], runtime or partial(run, rewrite=rewrite))
        plain = Side(paths[1], other_runtime or (lambda path, fed, optimize=True: run(path, fed, optimize=False)))

        def test(actual, expected):
            return judge(actual, expected, inputs, 1e-3, 1e-5, criteria, diagnose=False)

        self.study = study(subject, plain, inputs, test, folder)
        self.findings = Findings(**self.study.findings)
        self.blamed = self.findings.first_bad and self.findings.first_bad.node

    def layer(self, name):
        return next(layer for layer in self.findings.layers if layer.node == name)

    def reduced(self):
        """The names of the reduced case's nodes, once it has been checked from its files alone."""
        case = self.folder / "reduced"
        minimal, model = self.study.reduce(case), onnx.load(case / "model.onnx")
        onnx.checker.check_model(case / "model.onnx")
        assert minimal["operators"] == pack_case(case).operators
        assert self.outcome_of(case / "model.onnx", self.rewrite) != "pass"
        return [node.name for node in model.graph.node]

    def outcome_of(self, path, rewrite=None):
        """Of any model on the reduced case's data, at its tolerances."""
        case = self.folder / "reduced"
        inputs, expected = (
            {
                tensor.name: numpy_helper.to_array(tensor)
                for tensor in map(onnx.load_tensor, case.glob(f"*/{role}_*.pb"))
            }
            for role in ("input", "output")
        )
        try:
            actual = run(path, inputs, optimize=path.parent == case, rewrite=rewrite)
        except RunError:
            return "error"
        declared = {name: helper.np_dtype_to_tensor_dtype(value.dtype) for name, value in actual.items()}
        tolerances = json.loads((case / "data.json").read_text())
        return judge(actual, expected, inputs, **tolerances, declared=declared)["outcome"]
