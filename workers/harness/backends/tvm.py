"""Apache TVM, through Relax's ONNX frontend, on the target that the device names: `llvm`, `cuda`, `rocm`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import tvm  # type: ignore[import-not-found, unused-ignore]
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx  # type: ignore[import-not-found, unused-ignore]

from ..inputs import plain_array
from ..tensors import NARROW_FLOATS, NARROW_TYPES, Tensor
from . import Backend, NoEvidenceError, Options, Run, refuse_others, whole_number


class Runtime(Backend):
    takes_options = True

    def __init__(self, name: str, device: str, options: Options) -> None:
        super().__init__(name, "llvm" if device.lower() in ("", "cpu") else device, options)
        self.target = tvm.target.Target(self.device)
        kind = self.target.kind.name
        self.place = tvm.cpu() if kind == "llvm" else tvm.device(kind)
        if not (tvm.runtime.enabled(kind) and self.place.exist):
            raise NoEvidenceError(f"it has no {kind} device, or was built without it")
        refuse_others(options, ["opt_level", "pipeline"])
        self.level = whole_number("opt_level", options.get("opt_level", "2"))
        self.pipeline = options.get("pipeline", "default")
        relax.get_pipeline(self.pipeline)  # refuses a name that it lacks

    def load(self, model: Path) -> Run:
        return lambda inputs: self._run(onnx.load(str(model)), inputs)

    def as_python(self) -> list[str]:
        kind = self.target.kind.name
        return [
            "import tvm",
            "from tvm.relax.frontend.onnx import from_onnx",
            f"place = tvm.device({'cpu' if kind == 'llvm' else kind!r})",
            "module = from_onnx(onnx.load('model.onnx'), {name: list(array.shape) for name, array in inputs.items()})",
            f"program = tvm.compile(tvm.relax.transform.DecomposeOpsForInference()(module), {self.device!r})",
            "arguments = [tvm.runtime.tensor(array, place) for array in inputs.values()]",
            "result = tvm.relax.VirtualMachine(program, place)['main'](*arguments)",
            "outputs = [each.numpy() for each in ([result] if hasattr(result, 'numpy') else result)]",
        ]

    def _run(self, model: Any, inputs: dict[str, Any]) -> list[Any]:
        arrays = {name: _to_array(value) for name, value in inputs.items()}
        module = from_onnx(model, shape_dict={name: list(array.shape) for name, array in arrays.items()})
        module = relax.transform.DecomposeOpsForInference()(module)
        with tvm.transform.PassContext(opt_level=self.level):
            machine = relax.VirtualMachine(tvm.compile(module, self.target, relax_pipeline=self.pipeline), self.place)
        constants = {initializer.name for initializer in model.graph.initializer}
        if constants & set(arrays):
            raise NotImplementedError("TVM compiles initializers in, so they cannot be given as inputs")
        names = [given.name for given in model.graph.input if given.name not in constants]
        outputs = _read(machine["main"](*[tvm.runtime.tensor(arrays[name], self.place) for name in names]))
        return list(outputs) if len(model.graph.output) > 1 else [outputs]


def _to_array(value: Any) -> Any:
    if isinstance(value, Tensor) and value.element_type in NARROW_FLOATS:
        return value.array().astype(getattr(ml_dtypes, NARROW_TYPES[value.element_type].name))
    return plain_array(value)


def _read(value: Any) -> Any:
    if hasattr(value, "numpy"):
        return value.numpy()
    if isinstance(value, tvm.runtime.ShapeTuple):
        return np.array(list(value), np.int64)
    return value if np.isscalar(value) else [_read(item) for item in value]
