"""The two sides of a comparison. Each turns a model and inputs into named tensors, and judges nothing."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from workers.protocol import Outcome

Tensors = dict[str, Any]  # by name: arrays, lists of them, or None


class RunError(Exception):
    """A model did not run. The outcome tells a crash or an exception from a model that the runtime does not support."""

    def __init__(self, outcome: Outcome, reason: str, log: str = "") -> None:
        super().__init__(reason)
        self.outcome = outcome
        self.log = log


class Evaluate(Protocol):
    def __call__(self, model: Path, inputs: Tensors, optimize: bool = True) -> Tensors:
        """Runs any model, whose external data lies beside it, and gives its outputs. Raises RunError.

        Without `optimize` the runtime's graph optimisations are off, or else the error's outcome is `skipped`.
        """


@dataclass(frozen=True)
class Side:
    """The subject or the reference: its model, and the runtime that runs that model and any part of it."""

    model: Path
    evaluate: Evaluate
    description: str = ""  # of the runtime, such as "onnxruntime 1.32.0 on cpu, with optimisations off"
    versions: dict[str, str] = field(default_factory=dict)
    as_python: list[str] = field(default_factory=list)  # lines for a bug report, as `Backend.as_python` gives them
