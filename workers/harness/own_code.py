"""Notices the first moment at which a test's own code does more than import and define.

Until then it cannot have changed what a later import does. After it, nothing is certain: one call may set a flag in a
native library, and one assignment may patch a module. So this goes by what the code says, not by a list of effects.
"""

from __future__ import annotations

import ast
import functools
import os
import re
import sys
from pathlib import Path
from types import FrameType
from typing import Any, Callable

STANDARD = (f"{Path(os.__file__).parent}/", f"{Path(__file__).parent}/")  # Python's own library, and the harness
# These only read or declare, and are common at the top of a file. The path is checked at each import.
HARMLESS_CALLS = re.compile(
    r"pytest\.(fixture|hookimpl|importorskip|param|mark\.\w+)|parser\.addoption|config\.(addinivalue_line|getoption)"
    r"|sys\.path\.(insert|append)|os\.(path\.\w+|getenv|environ\.get)|(pathlib\.)?Path(\.resolve)?|str"
    r"|logging\.getLogger|(typing\.)?TypeVar|(dataclasses\.)?dataclass|property|staticmethod|classmethod"
)


def is_revisions(file: str) -> bool:
    return os.path.realpath(file).startswith(_revisions_folders())


@functools.lru_cache(maxsize=None)
def _revisions_folders() -> tuple[str, ...]:
    return tuple(os.path.realpath(os.environ[name]) + os.sep for name in ("ALLCLOSE_CHECKOUT", "ALLCLOSE_PREFIX"))


def is_standard(file: str) -> bool:
    return file.startswith(STANDARD) and "-packages/" not in file


class OwnCode:
    """Calls `on_action` before the first line that calls something, or assigns to an attribute or an item."""

    def __init__(self, on_action: Callable[[], None]) -> None:
        self._on_action = on_action
        self._files: set[str] = set()

    def follow(self, file: str) -> None:
        """The file is about to run. Installed ones, such as pytest and its plugins, are the same on every revision."""
        is_installed = "-packages/" in file or is_standard(file) or Path(file).parent == Path(sys.executable).parent
        if not file.startswith("<") and (is_revisions(file) or not is_installed):
            self._files.add(file)
            self.resume()

    def pause(self) -> None:
        if sys.gettrace() == self._on_call:
            sys.settrace(None)

    def resume(self) -> None:
        if not self._files or sys.gettrace() == self._on_call:
            return
        if sys.gettrace():  # coverage or a debugger, and there is room for only one
            self._on_action()
        else:
            sys.settrace(self._on_call)

    def _on_call(self, frame: FrameType, *_: object) -> Any:
        return self._on_line if frame.f_code.co_filename in self._files else None

    def _on_line(self, frame: FrameType, event: str, _: object) -> Any:
        if event == "line":
            lines = _acting_lines(frame.f_code.co_filename)
            if lines is None or frame.f_lineno in lines:
                self._on_action()
        return self._on_line


@functools.lru_cache(maxsize=None)
def _acting_lines(file: str) -> set[int] | None:
    """None if the source cannot be read."""
    try:
        tree = ast.parse(Path(file).read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError, Warning):
        return None
    acting: list[Any] = []
    for node in ast.walk(tree):
        calls = [node] if isinstance(node, ast.Call) else getattr(node, "decorator_list", [])
        acting += [call for call in calls if not HARMLESS_CALLS.fullmatch(_dotted_name(call))]
        is_stored_in = isinstance(node, (ast.Attribute, ast.Subscript)) and not isinstance(node.ctx, ast.Load)
        if is_stored_in or isinstance(node, ast.AugAssign):
            acting.append(node)
    return {line for node in acting for line in range(node.lineno, node.end_lineno + 1)}


def _dotted_name(node: ast.expr) -> str:
    """`Path.resolve` for `Path(x).resolve()`."""
    parts = []
    while isinstance(node, (ast.Call, ast.Attribute)):
        if isinstance(node, ast.Call):
            node = node.func
        else:
            parts.append(node.attr)
            node = node.value
    return ".".join([getattr(node, "id", "?"), *reversed(parts)])
