"""Learns which libraries a run imports first, and hands a fork those that its parent has imported already.

One rule makes such a fork equal to a new interpreter: it must ask for the same libraries in the same order, before its
own code has acted and before any variable has changed. A fork that cannot do so ends early, and the runner starts the
run again in a new interpreter. That one is watched in the same way, only with nothing preloaded.
"""

from __future__ import annotations

import os
import sys
import time
import warnings
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, Callable, Iterable, NamedTuple, Sequence

from .imports import PACKAGES, on_finding
from .own_code import OwnCode, is_revisions, is_standard


class Import(NamedTuple):
    """Of a library, with all that it imports in turn."""

    name: str
    strictness: str  # the warnings that were errors then, as pytest may have it; a parent has none of those
    seconds: float


class Preloaded(NamedTuple):
    made: Import
    modules: dict[str, ModuleType]
    sources: dict[str, object]  # of each top-level name that it looked for, in vain too
    output: bytes  # what it printed


def is_under_test(spec: ModuleSpec) -> bool:
    places = [spec.origin] if spec.has_location else spec.submodule_search_locations or []
    return spec.name in PACKAGES or any(is_revisions(str(place)) for place in places)


def is_library(spec: ModuleSpec) -> bool:
    return spec.has_location and not is_standard(str(spec.origin)) and not is_under_test(spec)


def sources_of(names: Iterable[str]) -> dict[str, object]:
    """Differs if the revision shadows one of these modules, or if one has been installed again."""

    def source(spec: ModuleSpec | None) -> object:
        return spec and (spec.origin, Path(spec.origin or "").is_file() and Path(str(spec.origin)).stat().st_mtime_ns)

    return {name: source(PathFinder.find_spec(name)) for name in names}


def watch_imports(send: Callable[..., None], preloaded: Sequence[Preloaded]) -> None:
    """Sends the growing list of `imports`. A fork counts only if the list reaches the end of what was preloaded."""
    _Watch(send, preloaded).start()


class _Watch:
    def __init__(self, send: Callable[..., None], preloaded: Sequence[Preloaded]) -> None:
        self._send = send
        self._ahead = list(preloaded)
        self._made: list[Import] = []
        self._own_code = OwnCode(self.stop)
        self._settings = _settings()
        self._importing: Import | None = None
        self._is_on = True

    def start(self) -> None:
        for preloaded in reversed(self._ahead):
            _hide(preloaded.modules)
        on_finding(lambda _: self._is_on and not self._importing, self._on_found)
        sys.addaudithook(self._audit)

    def stop(self) -> None:
        if self._ahead:
            os._exit(1)
        self._is_on = False
        self._own_code.pause()

    def begin(self, name: str) -> ModuleType | None:
        """The module, if the parent has imported it."""
        if self._is_on and (self._importing or _settings() != self._settings):
            self.stop()
        if not self._is_on:
            return None
        self._own_code.pause()
        self._importing = Import(name, _strictness(), time.perf_counter())
        if not self._ahead:
            return None
        made, modules, sources, output = self._ahead[0]
        is_as_it_was = sys.modules.keys().isdisjoint(modules) and sources_of(sources) == sources
        if made[:2] != self._importing[:2] or name not in modules or not is_as_it_was:
            self.stop()
        _show(modules)
        os.write(2, output)  # only now, when pytest may be capturing it
        return modules[name]

    def end(self) -> None:
        if self._is_on and self._importing:
            made = self._importing._replace(seconds=time.perf_counter() - self._importing.seconds)
            self._made.append(self._ahead.pop(0).made if self._ahead else made)
            self._send(imports=self._made)
            self._importing, self._settings = None, _settings()
            self._own_code.resume()

    def _on_found(self, spec: Any) -> None:
        if is_library(spec) and hasattr(spec.loader, "create_module"):
            spec.loader = _Loader(spec.loader, self)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._is_on:
            return
        if event == "exec" and hasattr(arguments[0], "co_filename"):
            file = arguments[0].co_filename
            if not self._importing:
                self._own_code.follow(file)
            elif not file.startswith("<") and is_revisions(file):
                self.stop()
        elif event == "import" and arguments[1] and is_revisions(arguments[1]):  # native code, which may do anything
            self.stop()
        if not self._importing and (
            event == "os.fork" or (event == "subprocess.Popen" and arguments[0] == sys.executable)
        ):
            self.stop()  # the tests are about to run out of sight, as under xdist


class _Loader:
    def __init__(self, loader: Any, watch: _Watch) -> None:
        self._loader = loader
        self._watch = watch
        self._preloaded: ModuleType | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, spec: Any) -> Any:
        self._preloaded = self._watch.begin(spec.name)
        self._spec = getattr(self._preloaded, "__spec__", None)
        return self._preloaded or self._loader.create_module(spec)

    def exec_module(self, module: Any) -> None:
        __tracebackhide__ = True
        if self._preloaded is None:
            module.__loader__ = module.__spec__.loader = self._loader
            self._loader.exec_module(module)  # if that fails, the import never ends, and nor does another begin
        else:
            module.__spec__ = self._spec
        self._watch.end()


def _settings() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}


def _strictness() -> str:
    """Libraries add filters for their own categories."""
    errors = [(text, category) for action, text, category, *_ in warnings.filters if action == "error"]
    return " ".join(f"{getattr(text, 'pattern', '')}{kind}" for text, kind in errors if kind.__module__ == "builtins")


def _hide(modules: dict[str, ModuleType]) -> None:
    """Also from their packages, so that `from package import module` has to ask."""
    for name in modules:
        del sys.modules[name]
    for package, attribute, module in _in_packages(modules):
        if vars(package).get(attribute) is module:
            delattr(package, attribute)


def _show(modules: dict[str, ModuleType]) -> None:
    for package, attribute, module in _in_packages(modules):
        vars(package).setdefault(attribute, module)
    sys.modules.update(modules)


def _in_packages(modules: dict[str, ModuleType]) -> list[tuple[ModuleType, str, ModuleType]]:
    """Those that belong to a package in sight."""
    parts = [(*name.rpartition(".")[::2], module) for name, module in modules.items()]
    return [(sys.modules[package], attribute, module) for package, attribute, module in parts if package in sys.modules]
