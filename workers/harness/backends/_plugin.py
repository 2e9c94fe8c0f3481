"""Another package's backend. It needs nothing from Allclose, which its interpreter may lack. See docs/backends.md."""

from __future__ import annotations

from importlib.metadata import EntryPoint, distributions
from pathlib import Path
from typing import Any

import numpy as np

from ..inputs import plain_array
from . import Backend, NoEvidenceError, Options, Run

GROUP = "allclose.backends"


def entry_point(name: str) -> EntryPoint | None:
    offered = (each for package in distributions() for each in package.entry_points)  # Python 3.8 cannot select
    found = {each.value: each for each in offered if (each.group, each.name) == (GROUP, name)}
    if len(found) > 1:
        raise NoEvidenceError(f"several packages offer it: {', '.join(sorted(found))}")
    return next(iter(found.values()), None)


class Runtime(Backend):
    takes_options = True

    def __init__(self, name: str, device: str, options: Options) -> None:
        super().__init__(name, device, options)
        found = entry_point(name)
        assert found
        self.plugin = found.load()(device, dict(options))
        self.can_skip_optimizer = hasattr(self.plugin, "load_unoptimized")

    def load(self, model: Path) -> Run:
        loaded = (self.plugin.load if self.optimize else self.plugin.load_unoptimized)(model)

        def run(inputs: dict[str, Any]) -> list[Any]:
            outputs = loaded({name: plain_array(value) for name, value in inputs.items()})
            if not isinstance(outputs, (list, tuple)):
                raise NoEvidenceError(f"The {self.name} backend gave a {type(outputs).__name__}, not a list of outputs")
            return [np.array(output) for output in outputs]

        return run
