"""Where the packages under test came from. The runner names them, and judges the answer."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, Callable, List, Tuple

from .hooks import on_finding

Origins = List[Tuple[str, str]]  # a package or its shared library, and a path

PACKAGES = os.environ.get("ALLCLOSE_PACKAGES", "").split()


def watch_origins(tell: Callable[[Origins], None]) -> None:
    """Tells of each before it runs, as it may crash the process."""
    on_finding(PACKAGES, lambda spec: tell(_origin(spec)))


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
