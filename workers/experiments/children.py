"""Starts this package's programs in the runner's own interpreter, which has onnx."""

import sys
from pathlib import Path
from threading import Event

from workers.limits import Limits
from workers.processes import Child
from workers.variables import inherited_variables

ROOT = Path(__file__).parents[2]


def start(program: str, limits: Limits, cancelled: Event) -> Child:
    argv = [sys.executable, "-m", f"{__package__}.{program}"]
    return Child(argv, ROOT, inherited_variables(), cancelled, limits, talks=True)
