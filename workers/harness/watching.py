"""Sets up what scripts and commands both get: a seed, measured assertions, and a note of their code's origins."""

from __future__ import annotations

import atexit
from typing import Any, Callable

from .assertions import Assertions
from .imports import loaded_origins, loaded_versions, watch_origins
from .measuring import pinned
from .seeds import Seeds


def watch(send: Callable[..., None], report: Callable[[dict[str, Any]], None]) -> Seeds:
    """`send` takes messages for the runner, and `report` each assertion."""
    seeds = Seeds()
    Assertions(report, pinned()).install()
    seeds.install()
    watch_origins(lambda origins: send(origins=origins))
    atexit.register(lambda: send(versions=loaded_versions(), origins=loaded_origins()))
    return seeds
