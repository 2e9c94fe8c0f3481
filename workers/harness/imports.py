"""Controls and observes the imports of the code under test.

The harness acts on a module only as the test imports it, so that the test's own order of imports and settings holds.
It also notes where the packages under test came from. The runner names those packages, and judges the answer.
"""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Callable, List, Tuple

Action = Callable[[Any], None]
Origins = List[Tuple[str, str]]  # a package or its shared library, and a path

PACKAGES = os.environ.get("ALLCLOSE_PACKAGES", "").split()
LIBRARIES = ("numpy", "onnx", "onnxruntime", "torch", "tvm", "migraphx", "openvino")  # whose versions a run records


def import_from_checkout() -> None:
    """Puts the checkout before what is installed, but after PYTHONPATH, which may name the package's built form."""
    named = {str(Path(entry).resolve()) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry}
    after = [index + 1 for index, entry in enumerate(sys.path) if str(Path(entry).resolve()) in named]
    sys.path.insert(max(after[: len(named)], default=0), str(Path.cwd()))


def loaded_versions(*more: str) -> dict[str, str]:
    found = {name: getattr(sys.modules.get(name), "__version__", None) for name in (*LIBRARIES, *more)}
    found["onnx.reference"] = found["onnx"] if "onnx.reference" in sys.modules else None
    return {name: str(version) for name, version in found.items() if version}


def watch_origins(tell: Callable[[Origins], None]) -> None:
    """Reports each package under test before its code runs, as that may crash the process."""
    on_finding(PACKAGES.__contains__, lambda spec: tell(_origin(spec)))


def loaded_origins(libraries: bool = True) -> Origins:
    modules = [origin for name in PACKAGES for origin in _origin(getattr(sys.modules.get(name), "__spec__", None))]
    return modules + _libraries() if modules and libraries else modules


def _origin(spec: Any) -> Origins:
    """A namespace package has no file, and no code of its own."""
    return [(spec.name, os.path.realpath(spec.origin))] if spec and spec.has_location else []


def _libraries() -> Origins:
    """The revision's own module may have been linked to the system's copy of its library."""
    with suppress(OSError):
        pattern = rf" (/.*/(lib(?:{'|'.join(map(re.escape, PACKAGES))}))\.so[.\d]*)$"
        maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
        return sorted({(name, path) for path, name in re.findall(pattern, maps, re.MULTILINE | re.IGNORECASE)})
    return []


def after_import(actions: dict[str, Action]) -> None:
    """Calls each action with the module of that name, once it has been imported."""
    for name in [name for name in actions if name in sys.modules]:
        actions.pop(name)(sys.modules[name])

    def wrap_loader(spec: Any) -> None:
        if spec.loader:
            spec.loader = _Loader(spec.loader, actions[spec.name])

    on_finding(actions.__contains__, wrap_loader)


def on_finding(is_wanted: Callable[[str], bool], action: Action) -> None:
    """The action gets the module's spec, before any of its code has run."""
    sys.meta_path.insert(0, _Finder(is_wanted, action))


class _Finder:
    def __init__(self, is_wanted: Callable[[str], bool], action: Action) -> None:
        self._is_wanted = is_wanted
        self._action = action
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not self._is_wanted(name) or name in self._finding or name in sys.modules:
            return None
        self._finding.add(name)
        try:
            spec = find_spec(name)
        finally:
            self._finding.discard(name)
        if spec:
            self._action(spec)
        return spec


class _Loader:
    def __init__(self, loader: Any, action: Action) -> None:
        self._loader = loader
        self._action = action

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._action(module)
