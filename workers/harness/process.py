"""What both harness programs need to know or change about their own process."""

from __future__ import annotations

import os
import sys
from pathlib import Path

SKIP_STATUS = 77  # the convention of automake, ctest and meson
LIBRARIES = ("numpy", "onnx", "onnxruntime", "torch", "tvm", "migraphx")


def import_from_checkout() -> None:
    """After PYTHONPATH, which may name the built form of the same package; before whatever is installed."""
    named = {str(Path(entry).resolve()) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry}
    after = [index + 1 for index, entry in enumerate(sys.path) if str(Path(entry).resolve()) in named]
    sys.path.insert(max(after[: len(named)], default=0), str(Path.cwd()))


def wait_for(pid: int) -> int:
    """The exit status, 128+N for signal N."""
    status = os.waitpid(pid, 0)[1]
    return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def versions(*more: str) -> dict[str, str]:
    found = {name: getattr(sys.modules.get(name), "__version__", None) for name in (*LIBRARIES, *more)}
    return {name: str(version) for name, version in found.items() if version}


def describe(error: BaseException) -> dict[str, str]:
    kind = type(error).__name__
    text = " ".join(str(error)[:2000].split())
    return {"reason": f"{kind}: {text}" if text else kind, "error_type": kind}


def is_skip(error: BaseException) -> bool:
    return any(kind.__name__ in ("SkipTest", "Skipped", "XFailed") for kind in type(error).__mro__)
