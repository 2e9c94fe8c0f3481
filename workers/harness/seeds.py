"""Seeds random, numpy and torch from the run's seed, each as the test imports it."""

from __future__ import annotations

import functools
import os
from typing import Any

from .imports import after_import


class Seeds:
    def __init__(self) -> None:
        self._seed = _runs_seed()
        self._random: Any = None
        self._numpy: Any = None
        self._torch: Any = None
        self._sequences: list[Any] = []  # for `default_rng`; the last is this process's

    def install(self) -> None:
        after_import({"random": self._seed_random, "numpy.random": self._patch_numpy, "torch": self._seed_torch})

    def restart(self) -> None:
        """As if all had just been imported, by a run with the seed that is set now."""
        self._seed = _runs_seed()
        if self._random:
            self._seed_random(self._random)
        if self._numpy:
            self._seed_numpy(self._numpy)
        if self._torch:
            self._seed_torch(self._torch)

    def were_drawn_from(self) -> bool:
        """Restarts them to find out."""
        states = self._states()
        self.restart()
        return states != self._states()

    def _states(self) -> list[Any]:
        return [
            self._random and self._random.random(),
            self._numpy and (self._numpy.random(), self._numpy.default_rng().random()),
            hasattr(self._torch, "get_rng_state") and self._torch.get_rng_state().tolist(),
        ]

    def _seed_random(self, module: Any) -> None:
        self._random = module
        module.seed(self._seed)

    def _seed_torch(self, module: Any) -> None:
        self._torch = module
        module.manual_seed(self._seed)

    def _seed_numpy(self, module: Any) -> None:
        self._numpy = module
        module.seed(self._seed % 2**32)
        self._sequences[:] = [module.SeedSequence(self._seed % 2**64)]

    def _patch_numpy(self, module: Any) -> None:
        """Each `default_rng()` with no seed, in this process or a fork, gets other numbers, which follow the run's."""
        self._seed_numpy(module)
        original, sequences = module.default_rng, self._sequences
        os.register_at_fork(before=lambda: sequences.extend(sequences[-1].spawn(1)), after_in_parent=sequences.pop)

        @functools.wraps(original)
        def default_rng(seed: Any = None) -> Any:
            return original(sequences[-1].spawn(1)[0] if seed is None else seed)

        module.default_rng = default_rng


def _runs_seed() -> int:
    return int(os.environ.get("ALLCLOSE_SEED", 0))
