"""Acts on a module as the test imports it, so that the test's own order of imports and settings holds."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from typing import Any, Callable, Collection

Action = Callable[[Any], None]


def after_import(actions: dict[str, Action]) -> None:
    for name in [name for name in actions if name in sys.modules]:
        actions.pop(name)(sys.modules[name])

    def wrap_loader(spec: Any) -> None:
        if spec.loader:
            spec.loader = _Loader(spec.loader, actions[spec.name])

    on_finding(actions, wrap_loader)


def on_finding(names: Collection[str], action: Action) -> None:
    """The action gets the module's spec, before any of its code has run."""
    sys.meta_path.insert(0, _Finder(names, action))


class _Finder:
    def __init__(self, names: Collection[str], action: Action) -> None:
        self._names = names
        self._action = action
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._names or name in self._finding or name in sys.modules:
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
