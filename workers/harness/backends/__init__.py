"""One file per backend, named as `--backend` names it, with a class `Runtime`.

Importing the file must not touch a device: processes are forked after that, and before `Runtime` is made.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from importlib import import_module
from pathlib import Path
from typing import Any, Callable, Dict, List

# Takes the values of harness.tensors by input name; gives arrays, Tensors, lists or None in the model's order.
Run = Callable[[Dict[str, Any]], List[Any]]


class NoEvidenceError(Exception):
    """The device is missing, or something else ran in its place."""


class Backend(ABC):
    can_skip_optimizer = False  # if so, `load` heeds `optimize`
    optimize = True

    def __init__(self, name: str, device: str) -> None:
        self.name = name
        self.device = device

    @abstractmethod
    def load(self, model: bytes) -> Run: ...

    def is_unsupported(self, error: BaseException) -> bool:
        return isinstance(error, NotImplementedError)


def find_backend(name: str) -> type[Backend]:
    has_file = name.isidentifier() and Path(__file__).with_name(f"{name}.py").exists()
    runtime: type[Backend] = import_module(f"{__name__}.{name if has_file else '_module'}").Runtime
    return runtime
