"""What a run's machine is made of, to tell a change of machine from a change of code."""

import os
import platform
import re
from functools import cache
from pathlib import Path

from workers.gpus import amd_targets, nvidia_cards, read_or_empty


@cache
def machine_fingerprint() -> dict[str, str]:
    cpu = re.search(r"^model name\s*: (.*)", read_or_empty(Path("/proc/cpuinfo")), re.MULTILINE)
    facts = {
        "host": platform.node(),
        "system": f"{platform.system()} {platform.release()}",
        "cpu": cpu[1] if cpu else platform.machine(),
        "cores": str(os.cpu_count()),
        **_gpus(),
    }
    return {name: value for name, value in facts.items() if value}


def _gpus() -> dict[str, str]:
    if cards := nvidia_cards():
        return {"gpu": ", ".join(sorted({name for name, _ in cards})), "driver": cards[0][1]}
    return {
        "gpu": ", ".join(sorted(set(amd_targets()))),
        "driver": read_or_empty(Path("/sys/module/amdgpu/version")).strip(),
        "rocm": read_or_empty(Path("/opt/rocm/.info/version")).strip(),
    }
