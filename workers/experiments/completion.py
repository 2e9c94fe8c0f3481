"""Gives a model that came without expected outputs a reference result, within bounds of time and memory."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event

from workers.bundles import BundleError, OnnxBundle
from workers.experiments import children
from workers.limits import GB, Limits
from workers.logs import last_line

SECONDS = 60
MEMORY_GB = 4.0


def complete(source: Path | bytes) -> tuple[OnnxBundle, str]:
    """The bundle, and the origin of what was made for it. Raises BundleError."""
    limits = Limits(memory_bytes=int(MEMORY_GB * GB))
    with TemporaryDirectory() as folder, children.start("completion_program", limits, Event()) as child:
        exchange = Path(folder, "bundle")
        if isinstance(source, bytes):
            exchange.write_bytes(source)
        child.send(source=str(source.absolute()) if isinstance(source, Path) else None, exchange=str(exchange))
        try:
            reply = child.receive(time.monotonic() + SECONDS) or {}
        except TimeoutError:
            reply = {"problem": f"onnx's reference needs more than {SECONDS:g} seconds for it"}
        if "origin" in reply:
            return OnnxBundle(exchange.read_bytes(), **reply["details"]), reply["origin"]
    if child.out_of_memory:
        reply = {"problem": f"onnx's reference needs more than {MEMORY_GB:g} GB of memory for it"}
    problem = reply.get("problem") or f"onnx's reference broke off ({last_line(child.log.text())[:200]})"
    label = source if isinstance(source, Path) else "The model"
    raise BundleError(reply.get("refusal") or f"{label} has no expected outputs, and none can be made: {problem}.")
