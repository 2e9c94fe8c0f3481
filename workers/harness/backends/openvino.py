"""OpenVINO, on the device that it names `CPU`, `GPU`, `GPU.1` or `NPU`. Options are the device's properties."""

from __future__ import annotations

import re
import sys
from pathlib import Path
from typing import Any

import numpy as np

from ..inputs import plain_array
from ..tensors import Tensor
from . import Backend, NoEvidenceError, Options, Run

sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # OpenVINO then reports to nobody

import openvino as ov  # type: ignore[import-not-found, import-untyped, unused-ignore]  # noqa: E402

PRECISION = "INFERENCE_PRECISION_HINT"
NARROW_NUMBERS = {"bf16": 16, "f8e4m3": 17, "f8e5m2": 19, "u4": 21, "i4": 22, "f4e2m1": 23}  # as ONNX numbers them
NARROW_NAMES = {number: name for name, number in NARROW_NUMBERS.items()}
UNSUPPORTED = re.compile(
    r"No conversion rule found|does not support the following ONNX operations|[Uu]nsupported (data )?type"
)


class Runtime(Backend):
    takes_options = True

    def __init__(self, name: str, device: str, options: Options) -> None:
        super().__init__(name, device.upper() or "CPU", options)
        self.core = ov.Core()
        devices = self.core.available_devices
        if not any(self.device in (each, each.partition(".")[0]) for each in devices):
            raise NoEvidenceError(f"it has no device {self.device}, only {', '.join(devices)}")
        known = self.core.get_property(self.device, "SUPPORTED_PROPERTIES")
        if options.keys() - known:
            raise NoEvidenceError(f"its device {self.device} has no option {min(options.keys() - known)}")
        # Left to itself it takes bfloat16 on some processors, and a verdict would depend on the runner.
        default = {PRECISION: "f32"} if self.device == "CPU" and "EXECUTION_MODE_HINT" not in options else {}
        self.properties = {**default, **options}
        self.core.set_property(self.device, self.properties)

    def load(self, model: Path) -> Run:
        return lambda inputs: self._run(self.core.read_model(str(model)), inputs)

    def as_python(self) -> list[str]:
        return [
            "import openvino as ov",
            f"compiled = ov.Core().compile_model('model.onnx', {self.device!r}, {self.properties!r})",
            "outputs = compiled(inputs).to_tuple()",
        ]

    def is_unsupported(self, error: BaseException) -> bool:
        return super().is_unsupported(error) or bool(UNSUPPORTED.search(str(error)))

    def _run(self, model: Any, inputs: dict[str, Any]) -> list[Any]:
        feeds = {index: _to_input(inputs[name]) for index, name in enumerate(_input_names(model, inputs))}
        unknown = {index: each.shape for index, each in feeds.items() if self._needs_shape(model.input(index))}
        if unknown:
            model.reshape({index: ov.PartialShape(shape) for index, shape in unknown.items()})
        request = self.core.compile_model(model, self.device).create_infer_request()
        request.set_input_tensors(feeds)
        request.start_async()
        request.wait()
        return [_from_output(tensor) for tensor in request.output_tensors]

    def _needs_shape(self, port: Any) -> bool:
        """Free dimensions stay free where the device allows, since they take other code."""
        shape = port.partial_shape
        return bool(shape.is_dynamic if self.device.startswith("NPU") else shape.rank.is_dynamic)


def _input_names(model: Any, inputs: dict[str, Any]) -> list[str]:
    """In the model's order. An input that passes straight to an output may have lost its name."""
    found = [next((name for name in port.names if name in inputs), None) for port in model.inputs]
    if len(found) < len(inputs):
        raise NotImplementedError("OpenVINO compiles initializers in, so they cannot be given as inputs")
    others = (name for name in inputs if name not in found)
    return [name or next(others) for name in found]


def _to_input(value: Any) -> Any:
    if not (isinstance(value, Tensor) and value.element_type in NARROW_NAMES):
        return ov.Tensor(plain_array(value))
    tensor = ov.Tensor(getattr(ov.Type, NARROW_NAMES[value.element_type]), value.shape)
    tensor.data.reshape(-1).view("u1")[:] = np.frombuffer(value.raw, "u1")
    return tensor


def _from_output(tensor: Any) -> Any:
    name = tensor.element_type.get_type_name()
    if name in NARROW_NUMBERS:
        return Tensor(NARROW_NUMBERS[name], tuple(tensor.shape), memoryview(tensor.data.tobytes()))
    return np.array(tensor.str_data if name == "string" else tensor.data)
