"""MIGraphX's Python module, on the target that the device names: `gpu`, `cpu` or `ref`."""

from __future__ import annotations

import ctypes
import re
from pathlib import Path
from typing import Any

import migraphx  # type: ignore[import-not-found, unused-ignore]
import numpy as np

from ..inputs import plain_array, with_float32_inputs
from ..tensors import NARROW_FLOATS, Tensor
from . import SWITCH, Backend, NoEvidenceError, Options, Run, choose, refuse_others

TARGETS = ("gpu", "cpu", "ref")
PRECISIONS = ("fp16", "bf16")
COMPILE_OPTIONS = ("fast_math", "exhaustive_tune")
# As ONNX numbers them. numpy lacks these types, so such an output is read at its address.
NARROW_NUMBERS = {
    "bf16_type": 16,
    "fp8e4m3fn_type": 17,
    "fp8e4m3fnuz_type": 18,
    "fp8e5m2_type": 19,
    "fp8e5m2fnuz_type": 20,
}
UNSUPPORTED = re.compile(r"Unknown operator|Prototensor data type \d+ not supported")


class Runtime(Backend):
    takes_options = True

    def __init__(self, name: str, device: str, options: Options) -> None:
        super().__init__(name, device.lower() or "gpu", options)
        if self.device not in TARGETS:
            raise NoEvidenceError(f"its targets are {', '.join(TARGETS)}, not {device}")
        if not hasattr(migraphx, "get_target"):
            raise NoEvidenceError("this module is a placeholder; the real one comes with ROCm or a source build")
        self.target = migraphx.get_target(self.device)
        known = [*(name for name in PRECISIONS if hasattr(migraphx, f"quantize_{name}")), *COMPILE_OPTIONS]
        refuse_others(options, known)
        switches = {key: choose(key, value, SWITCH) for key, value in options.items()}
        self.precisions = [name for name in PRECISIONS if switches.pop(name, False)]
        self.compile_options = switches

    def load(self, model: Path) -> Run:
        return lambda inputs: self._run(model, inputs)

    def as_python(self) -> list[str]:
        more = "".join(f", {key}={value}" for key, value in self.compile_options.items())
        return [
            "import migraphx",
            "shapes = {name: list(array.shape) for name, array in inputs.items() if array.shape}",
            "program = migraphx.parse_onnx('model.onnx', map_input_dims=shapes)",
            *(f"migraphx.quantize_{precision}(program)" for precision in self.precisions),
            f"program.compile(migraphx.get_target({self.device!r}){more})",
            "outputs = program.run({name: migraphx.argument(inputs[name]) for name in program.get_parameter_names()})",
        ]

    def is_unsupported(self, error: BaseException) -> bool:
        return super().is_unsupported(error) or bool(UNSUPPORTED.search(str(error)))

    def _run(self, model: Path, inputs: dict[str, Any]) -> list[Any]:
        """Each data set gets a program of its own shapes, since MIGraphX would take a symbolic dimension for 1."""
        widened = b""
        if any(isinstance(x, Tensor) and x.element_type in NARROW_FLOATS for x in inputs.values()):
            widened, inputs = with_float32_inputs(model.read_bytes(), inputs)  # its `run` takes only numpy's types
        shapes = {name: list(x.shape) for name, x in inputs.items() if isinstance(x, Tensor) and x.shape}
        if widened:
            program = migraphx.parse_onnx_buffer(widened, map_input_dims=shapes)
        else:
            program = migraphx.parse_onnx(str(model), map_input_dims=shapes)
        for precision in self.precisions:
            getattr(migraphx, f"quantize_{precision}")(program)
        program.compile(self.target, **self.compile_options)
        # Arguments only point into these arrays, and outputs may too.
        arrays = {name: plain_array(inputs[name]) for name in program.get_parameter_names() if name in inputs}
        outputs = program.run({name: migraphx.argument(array) for name, array in arrays.items()})
        return [_from_argument(output) for output in outputs]


def _from_argument(argument: Any) -> Any:
    shape = argument.get_shape()
    if shape.type_string() not in NARROW_NUMBERS:
        return np.array(argument)
    size, memory = shape.type_size(), ctypes.string_at(argument.data_ptr(), shape.bytes())
    bits: Any = np.ndarray(shape.lens(), f"u{size}", memory, strides=[size * step for step in shape.strides()])
    return Tensor(NARROW_NUMBERS[shape.type_string()], bits.shape, memoryview(bits.tobytes()))
