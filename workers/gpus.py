"""The machine's GPUs, as their drivers list them. Nothing here opens a device."""

import os
import re
import subprocess
from functools import cache
from pathlib import Path

KFD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")
RENDER_NODES = Path("/dev/dri")


@cache
def nvidia_cards() -> list[tuple[str, str]]:
    """The name and driver version of each."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        lines = subprocess.run(query, capture_output=True, text=True, timeout=30, check=True).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return []
    return [(name, driver) for name, _, driver in (line.rpartition(", ") for line in lines) if name]


def amd_targets() -> list[str]:
    """Such as gfx90a. A container lists the host's GPUs too, but cannot open them, and ROCm does not count those."""
    targets = []
    for node in sorted(KFD_NODES.glob("[0-9]*"), key=lambda node: int(node.name)):
        facts = dict(re.findall(r"(\w+) (\d+)", read_or_empty(node / "properties")))
        version = int(facts.get("gfx_target_version", 0))
        if version and os.access(RENDER_NODES / f"renderD{facts.get('drm_render_minor')}", os.R_OK | os.W_OK):
            targets.append(f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}")
    return targets


def read_or_empty(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
