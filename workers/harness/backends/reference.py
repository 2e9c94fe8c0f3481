"""onnx's ReferenceEvaluator."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import onnx
import onnx.reference.ops  # slow, so done once before the forks
from onnx.reference import ReferenceEvaluator

from ..inputs import to_arrays
from . import Backend, NoEvidenceError, Options, Run


class Runtime(Backend):
    def __init__(self, name: str, device: str, options: Options) -> None:
        super().__init__(name, device, options)
        if device.lower() not in ("", "cpu"):
            raise NoEvidenceError(f"it runs on the CPU only, not on {device}")

    def load(self, model: Path) -> Run:
        proto = onnx.load(str(model))
        evaluator = ReferenceEvaluator(proto)
        optional = [output.type.HasField("optional_type") for output in proto.graph.output]

        def run(inputs: dict[str, Any]) -> list[Any]:
            outputs: Any = evaluator.run(None, to_arrays(inputs))
            return [_unwrap(value) if wrapped else value for value, wrapped in zip(outputs, optional)]

        return run

    def as_python(self) -> list[str]:
        return [
            "from onnx.reference import ReferenceEvaluator",
            "outputs = ReferenceEvaluator('model.onnx').run(None, inputs)",
        ]


def _unwrap(optional: Any) -> Any:
    """The Optional operator wraps its value in a list, which a sequence of arrays is told from by its depth."""
    wrapped = isinstance(optional, list) and len(optional) == 1 and not hasattr(optional[0], "shape")
    return optional[0] if wrapped else optional
