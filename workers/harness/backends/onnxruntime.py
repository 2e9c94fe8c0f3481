"""ONNX Runtime, on the execution provider that the device names: `cuda`, `MIGraphXExecutionProvider`, `cuda:1`."""

from __future__ import annotations

import copy
import ctypes
import json
import math
import re
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from ..inputs import convert
from ..summary import UNSUPPORTED
from ..tensors import NARROW_TYPES, Tensor
from . import SWITCH, Backend, NoEvidenceError, Options, Run, choose, whole_number

CPU = "CPUExecutionProvider"
NARROW_OUTPUT = re.compile(r"^tensor\((bfloat16|float[468]e|u?int[24]\))")
# Providers leave arithmetic on shapes to the CPU by design; it yields these types only.
SHAPE_TYPES = {"int64", "int32", "bool"}
SESSION_KEYS = ("session.", "optimization.", "mlas.", "ep.")  # how the keys of its session configuration start


class Runtime(Backend):
    takes_options = can_skip_optimizer = True

    def __init__(self, name: str, device: str, options: Options) -> None:
        super().__init__(name, device, options)
        wanted, _, number = (device or "cpu").lower().partition(":")
        available = ort.get_available_providers()
        found = [provider for provider in available if provider.lower() in (wanted, f"{wanted}executionprovider")]
        if not found:
            raise NoEvidenceError(f"it has no provider for {device}, only {', '.join(available)}")
        self.provider = found[0]
        self.provider_options = {"device_id": number} if number else {}
        self.attributes: dict[str, Any] = {}
        self.entries: Options = {}
        self.arguments: dict[str, Any] = {}
        for key, value in options.items():
            self._take_option(key, value)

    def load(self, model: Path) -> Run:
        if self.provider == CPU:
            session = self._session(model)
            return lambda inputs: _run(session, inputs)
        return lambda inputs: self._run_profiled(model, inputs)

    def as_python(self) -> list[str]:
        provider = (self.provider, self.provider_options) if self.provider_options else self.provider
        more = "".join(f", {key}={value!r}" for key, value in self.arguments.items())
        values = {key: value if isinstance(value, int) else f"ort.{value!s}" for key, value in self.attributes.items()}
        return [
            "os.environ['ORT_DISABLE_TELEMETRY'] = '1'",
            "import onnxruntime as ort",
            "options = ort.SessionOptions()",
            *(f"options.{key} = {value}" for key, value in values.items()),
            *(f"options.add_session_config_entry{entry!r}" for entry in self.entries.items()),
            f"outputs = ort.InferenceSession('model.onnx', options, [{provider!r}]{more}).run(None, inputs)",
        ]

    def is_unsupported(self, error: BaseException) -> bool:
        return super().is_unsupported(error) or bool(UNSUPPORTED.search(str(error)))

    def _take_option(self, key: str, value: str) -> None:
        default = getattr(ort.SessionOptions(), key, None)
        if key == "disabled_optimizers":
            self.arguments[key] = set(value.split(","))
        elif key.startswith(SESSION_KEYS):
            self.entries[key] = value
        elif isinstance(default, bool):
            self.attributes[key] = choose(key, value, SWITCH)
        elif isinstance(default, int):
            self.attributes[key] = whole_number(key, value)
        elif hasattr(default, "__members__"):
            self.attributes[key] = _member(key, value, default)
        elif self.provider != CPU:
            self.provider_options[key] = value
        else:
            raise NoEvidenceError(f"it has no option {key} on the CPU")

    def _session(self, model: Path, **attributes: Any) -> Any:
        options = ort.SessionOptions()
        for key, value in {**self.attributes, **attributes}.items():
            setattr(options, key, value)
        for key, value in self.entries.items():
            options.add_session_config_entry(key, value)
        if not self.optimize:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = ort.InferenceSession(str(model), options, [self.provider], [self.provider_options], **self.arguments)
        session.disable_fallback()
        if self.provider not in session.get_providers():
            raise NoEvidenceError(f"{self.provider} did not start, and ONNX Runtime fell back to the CPU")
        return session

    def _run_profiled(self, model: Path, inputs: dict[str, Any]) -> list[Any]:
        """Only the profile tells where each node ran."""
        with tempfile.TemporaryDirectory() as folder:
            session = self._session(model, enable_profiling=True, profile_file_prefix=str(Path(folder, "profile")))
            outputs = _run(session, inputs)
            events = json.loads(Path(session.end_profiling()).read_text())
        nodes = [event["args"] for event in events if event.get("args", {}).get("provider")]
        on_cpu = Counter(node["op_name"] for node in nodes if node["provider"] == CPU and not _is_about_shapes(node))
        if on_cpu or not any(node["provider"] == self.provider for node in nodes):
            raise NoEvidenceError(f"{', '.join(on_cpu) or 'The model'} ran on the CPU, not on {self.provider}")
        return outputs


def _member(key: str, value: str, enumeration: Any) -> Any:
    """By its name, such as ORT_ENABLE_BASIC, or by the word that tells it from the others: basic."""
    members = enumeration.__members__
    words = {re.sub("^ORT_(ENABLE_)?|(?<=DISABLE)_ALL$", "", name).lower(): member for name, member in members.items()}
    return members[value] if value in members else choose(key, value, words)


def _is_about_shapes(node: dict[str, Any]) -> bool:
    outputs = [item for output in node.get("output_type_shape", []) for item in output.items()]
    computes_on_data = any(kind not in SHAPE_TYPES for given in node.get("input_type_shape", []) for kind in given)
    small = bool(outputs) and all(kind in SHAPE_TYPES and len(shape) <= 1 for kind, shape in outputs)
    return small and (node["op_name"] in ("Shape", "Size") or not computes_on_data)


def _run(session: Any, inputs: dict[str, Any]) -> list[Any]:
    feeds = {name: convert(value, _to_input) for name, value in inputs.items()}
    if not any(NARROW_OUTPUT.match(output.type) for output in session.get_outputs()):
        return copy.deepcopy(list(session.run(None, feeds)))  # in old releases, outputs may point into the feeds
    for name, value in feeds.items():
        if isinstance(value, np.ndarray) and value.dtype != object:
            feeds[name] = ort.OrtValue.ortvalue_from_numpy(value)
        elif not isinstance(value, ort.OrtValue):
            raise NotImplementedError("ONNX Runtime cannot mix narrow outputs with string or sequence inputs")
    return [_from_output(value) for value in session.run_with_ort_values(None, feeds)]


def _to_input(tensor: Tensor) -> Any:
    narrow = NARROW_TYPES.get(tensor.element_type)
    if narrow is None:
        return tensor.array().copy()
    if not hasattr(ort.OrtValue, "ortvalue_from_numpy_with_onnx_type"):
        raise NotImplementedError(f"this ONNX Runtime takes no {narrow.name} input from Python")
    # Packed types need less room than this; the array only lends its shape and memory.
    bits = np.zeros(tensor.shape, "<u2" if narrow.bits == 16 else "u1")
    bits.reshape(-1).view("u1")[: len(tensor.raw)] = np.frombuffer(tensor.raw, "u1")
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, tensor.element_type)


def _from_output(value: Any) -> Any:
    narrow = NARROW_TYPES.get(value.element_type())
    if narrow is None:
        return value.numpy()
    size = math.ceil(math.prod(value.shape()) * narrow.bits / 8)
    raw = ctypes.string_at(value.data_ptr(), size) if size else b""
    return Tensor(value.element_type(), tuple(value.shape()), memoryview(raw))
