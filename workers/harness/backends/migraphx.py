"""MIGraphX's Python module, on the target that the device names: `gpu`, `cpu` or `ref`."""

from __future__ import annotations

from typing import Any

import migraphx  # type: ignore[import-not-found, unused-ignore]
import numpy as np

from ..tensors import Tensor, plain_array
from . import Backend, NoEvidenceError, Run

TARGETS = ("gpu", "cpu", "ref")


class Runtime(Backend):
    def __init__(self, name: str, device: str) -> None:
        super().__init__(name, device.lower() or "gpu")
        if self.device not in TARGETS:
            raise NoEvidenceError(f"its targets are {', '.join(TARGETS)}, not {device}")
        if not hasattr(migraphx, "get_target"):
            raise NoEvidenceError("this module is a placeholder; the real one comes with ROCm or a source build")
        self.target = migraphx.get_target(self.device)

    def load(self, model: bytes) -> Run:
        return lambda inputs: self._run(model, inputs)

    def is_unsupported(self, error: BaseException) -> bool:
        return super().is_unsupported(error) or "Unknown operator" in str(error)

    def _run(self, model: bytes, inputs: dict[str, Any]) -> list[Any]:
        """Each data set gets a program of its own shapes, since MIGraphX would take a symbolic dimension for 1."""
        shapes = {name: list(x.shape) for name, x in inputs.items() if isinstance(x, Tensor) and x.shape}
        program = migraphx.parse_onnx_buffer(model, map_input_dims=shapes)
        program.compile(self.target)
        # Arguments only point into these arrays, and outputs may too.
        arrays = {name: plain_array(inputs[name]) for name in program.get_parameter_names() if name in inputs}
        outputs = program.run({name: migraphx.argument(array) for name, array in arrays.items()})
        return [np.array(output) for output in outputs]
