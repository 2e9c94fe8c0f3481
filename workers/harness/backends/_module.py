"""Any module with ONNX's backend API: `prepare(model, device).run(inputs)`."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ..inputs import to_arrays
from . import Backend, NoEvidenceError, Options, Run


class Runtime(Backend):
    def __init__(self, name: str, device: str, options: Options) -> None:
        super().__init__(name, device.upper() or "CPU", options)
        self.module = import_module(name)  # after the fork, since an unknown module may start a device or threads
        if not hasattr(self.module, "prepare"):
            raise NoEvidenceError("it has no prepare(), so it lacks ONNX's backend API")
        if hasattr(self.module, "supports_device") and not self.module.supports_device(self.device):
            raise NoEvidenceError(f"it does not support the device {self.device}")

    def load(self, model: Path) -> Run:
        proto = onnx.load(str(model))
        if hasattr(self.module, "is_compatible") and not self.module.is_compatible(proto):
            raise NotImplementedError(f"{self.name} says that it is not compatible with the model")
        prepared = self.module.prepare(proto, self.device)

        def run(inputs: dict[str, Any]) -> list[Any]:
            feeds = list(to_arrays(inputs).values())
            outputs = prepared.run(feeds)
            if isinstance(outputs, dict):
                outputs = [outputs[output.name] for output in proto.graph.output if output.name in outputs]
            return [_copy(value) for value in (outputs if isinstance(outputs, (list, tuple)) else [outputs])]

        return run

    def as_python(self) -> list[str]:
        return [
            f"import {self.name} as backend",
            f"outputs = backend.prepare(onnx.load('model.onnx'), {self.device!r}).run(list(inputs.values()))",
        ]


def _copy(value: Any) -> Any:
    """An output may point into the feeds, or into a buffer that the next run writes over."""
    if isinstance(value, (list, tuple)):
        return [_copy(item) for item in value]
    return None if value is None else np.asarray(value).copy()
