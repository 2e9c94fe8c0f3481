"""What a run's machine is made of, to tell a change of machine from a change of code."""

import os
import platform
import re
import subprocess
from functools import cache
from pathlib import Path


@cache
def machine_fingerprint() -> dict[str, str]:
    cpu = re.search(r"^model name\s*: (.*)", _read(Path("/proc/cpuinfo")), re.MULTILINE)
    facts = {
        "host": platform.node(),
        "system": f"{platform.system()} {platform.release()}",
        "cpu": cpu[1] if cpu else platform.machine(),
        "cores": str(os.cpu_count()),
        **(_nvidia() or _amd()),
    }
    return {name: value for name, value in facts.items() if value}


def _nvidia() -> dict[str, str]:
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        lines = subprocess.run(query, capture_output=True, text=True, timeout=10, check=True).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return {}
    cards = [line.rpartition(", ") for line in lines]
    return {"gpu": ", ".join(sorted({name for name, _, _ in cards})), "driver": cards[0][2]} if cards else {}


def _amd() -> dict[str, str]:
    nodes = "".join(map(_read, Path("/sys/class/kfd/kfd/topology/nodes").glob("*/properties")))
    targets = sorted({int(number) for number in re.findall(r"gfx_target_version ([1-9]\d*)", nodes)})
    return {
        "gpu": ", ".join(f"gfx{target // 10000}{target // 100 % 100:x}{target % 100:x}" for target in targets),
        "driver": _read(Path("/sys/module/amdgpu/version")).strip(),
        "rocm": _read(Path("/opt/rocm/.info/version")).strip(),
    }


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
