"""Gives a model that came without expected outputs a reference result, within bounds of time and memory."""

import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from workers.confinement.launcher import Launcher
from workers.experiments import children
from workers.limits import GB, Limits
from workers.logs import last_line

SECONDS = 60
MEMORY_GB = 4.0


class NoReferenceError(Exception):
    """Why none can be made, as a clause."""


def complete(model: Path, launcher: Launcher) -> tuple[bytes, str]:
    """The whole bundle, and the origin of what was made for it."""
    limits = Limits(memory_bytes=int(MEMORY_GB * GB))
    with TemporaryDirectory(dir=model.parent) as folder:
        result = Path(folder, "bundle")
        with result.open("xb+") as bundle:  # opened first, since the child could put a link in its place
            with children.start("completion_program", launcher, [model], result.parent, limits) as child:
                child.send(source=os.fspath(model), result=os.fspath(result))
                try:
                    reply = child.receive(time.monotonic() + SECONDS) or {}
                except TimeoutError:
                    reply = {"problem": f"onnx's reference needs more than {SECONDS:g} seconds for it"}
            if "origin" in reply:
                return bundle.read(), reply["origin"]
    if child.out_of_memory:
        reply = {"problem": f"onnx's reference needs more than {MEMORY_GB:g} GB of memory for it"}
    raise NoReferenceError(reply.get("problem") or f"onnx's reference broke off ({last_line(child.log.text())[:200]})")
