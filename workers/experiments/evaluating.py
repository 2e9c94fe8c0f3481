"""Makes a Side of a runtime. This half handles tensors and parses models, so on a runner it is in a confined child."""

from collections.abc import Callable
from pathlib import Path
from threading import Lock
from typing import Any
from uuid import uuid4

import numpy as np
import onnx
from onnx import helper

from workers.bundles import read_graph
from workers.harness.channel import Channel
from workers.harness.exchange import read_values, write_values
from workers.harness.inputs import to_arrays
from workers.protocol import Outcome
from workers.shared.sides import RunError, Side, Tensors

Fields = dict[str, Any]
Ask = Callable[[str, str, bool], Fields]  # as `Runtime.evaluate`, with its time-out chosen

_RUNNERS_TURN = Lock()  # a program has one channel, and two of its sides may be one runtime with one file of outputs


class Evaluator:
    """Passes tensors to a runtime and back, through files."""

    def __init__(self, ask: Ask, scratch: Path, is_onnx_evaluator: bool, turn: Lock) -> None:
        self.warned = False  # whether numpy saw a division by zero or an invalid value in the last run
        self._ask, self._is_onnx_evaluator = ask, is_onnx_evaluator
        self._inputs = scratch / f"{uuid4().hex}.inputs"
        self._turn = turn

    def __call__(self, model: Path, inputs: Tensors, optimize: bool = True) -> Tensors:
        with self._turn:
            write_values(str(self._inputs), inputs)
            reply = self._ask(str(model.absolute()), str(self._inputs), optimize)
            if reply["outcome"] != Outcome.PASS:
                raise RunError(Outcome(reply["outcome"]), reply["reason"], reply.get("log", ""))
            self.warned = reply["warned"]
            outputs = to_arrays(read_values(reply["outputs"]), copy=False)
        return _as_declared(model, outputs) if self._is_onnx_evaluator else outputs


def make_side(model: Path, about: Fields, ask: Ask, scratch: Path, turn: Lock) -> Side:
    """`about` is the runtime's own, and `turn` is held while it is in use."""
    evaluator = Evaluator(ask, scratch, about["is_onnx_evaluator"], turn)
    return Side(model, evaluator, about["description"], about["versions"], about["as_python"])


def ask_for_side(channel: Channel, name: str, model: Path, scratch: Path) -> Side:
    """In a program of a `lab`, from the runner. Raises RunError if the runtime does not start."""

    def ask(**request: Any) -> Fields:
        channel.send(**request)
        if (reply := channel.receive()) is None:
            raise SystemExit
        return reply

    def run(model: str, inputs: str, optimize: bool) -> Fields:
        return ask(evaluate=name, model=model, inputs=inputs, optimize=optimize)

    if "outcome" in (about := ask(open=name)):
        raise RunError(Outcome(about["outcome"]), about["reason"])
    return make_side(model, about, run, scratch, _RUNNERS_TURN)


def _as_declared(path: Path, outputs: Tensors) -> Tensors:
    """onnx's evaluator lets numpy widen some results."""
    model = read_graph(path)
    if not all(output.type.WhichOneof("value") for output in model.graph.output):
        model = onnx.shape_inference.infer_shapes(model)
    for output in model.graph.output:
        value, element_type = outputs.get(output.name), output.type.tensor_type.elem_type
        if element_type and isinstance(value, np.ndarray):
            outputs[output.name] = value.astype(helper.tensor_dtype_to_np_dtype(element_type), copy=False)
    return outputs
