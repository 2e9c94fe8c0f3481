"""How much of the machine the runner and its programs may use."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from workers.shared.errors import SettingError

GB = 10**9
CORES_FOR_A_BUILD = 32


@dataclass(frozen=True)
class Limits:
    memory_bytes: int = 0  # 0 is no limit
    file_bytes: int = 0

    @classmethod
    def for_reproducers(cls) -> Self:
        machine_gb = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / GB
        return cls(
            int(_number_from("ALLCLOSE_MEMORY_GB", 0.8 * machine_gb) * GB),
            int(_number_from("ALLCLOSE_FILE_GB", 8) * GB),
        )


NO_LIMITS = Limits()


def cache_budget() -> int:
    return int(_number_from("ALLCLOSE_CACHE_GB", 20) * GB)


def build_seconds() -> float:
    return _number_from("ALLCLOSE_BUILD_HOURS", 6) * 3600 or math.inf


def builds_at_once() -> int:
    """Each takes every core that it finds. There are two, so that a quick build need not wait for a long one."""
    return max(2, (os.cpu_count() or 1) // CORES_FOR_A_BUILD)


def _number_from(name: str, default: float) -> float:
    text = os.environ.get(name) or str(default)
    with suppress(ValueError):
        if 0 <= float(text) < 1e9:
            return float(text)
    raise SettingError(f"{name} must be a number from 0 to a billion, not {text!r}.")
