"""Telling when a case compares a runtime with itself. It then passes wherever the outputs are as they once were."""

from collections.abc import Mapping

from workers.protocol import Against

DEFAULT_DEVICES = {"migraphx": "gpu", "tvm": "llvm"}  # and otherwise the CPU


def is_own_reference(against: Against, backend: str, device: str, options: Mapping[str, str]) -> bool:
    """Whether an environment with these settings runs the model just as the reference was run."""
    if against.kind == "unoptimized":
        return "disable" in options.get("graph_optimization_level", "").lower()
    if against.kind != "backend" or against.name != backend or options:
        return False
    return _device(backend, against.device) == _device(backend, device)


def _device(backend: str, device: str) -> str:
    named = device.lower().removesuffix(":0").removesuffix("executionprovider")
    return named or DEFAULT_DEVICES.get(backend, "cpu")
