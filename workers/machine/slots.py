"""A slot runs one batch at a time. Unless a number of slots is given, there is one for each GPU, pinned to it."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from workers.machine import hardware
from workers.protocol import Environment
from workers.shared.errors import SettingError
from workers.shared.variables import MASKS, chooses_gpu

CUDA, HIP, ROCR = MASKS
GPU_NAME = re.compile(r"\d+|(GPU|MIG)-[\w/-]+")
MOST_SLOTS = 256


@dataclass(frozen=True, eq=False)
class Slot:
    gpu: str = ""  # a number or UUID; empty when the slot is not pinned
    mask: Mapping[str, str] = field(default_factory=dict)  # the variables that hide all other GPUs

    def pin(self, environment: Environment) -> dict[str, str]:
        """The variables to add. None if the environment has chosen a GPU."""
        return {} if chooses_gpu(environment.variables, environment.device) else dict(self.mask)


def local_slots() -> list[Slot]:
    """Those of a runner inside the tracker's process, which has no flags."""
    count = os.environ.get("ALLCLOSE_SLOTS", "").strip()
    if count and not count.isdecimal():
        raise SettingError(f"ALLCLOSE_SLOTS must be a whole number, not {count!r}.")
    return make_slots(int(count) if count else None)


def make_slots(count: int | None = None, gpus: list[str] | None = None) -> list[Slot]:
    if count is not None:
        if not 1 <= count <= MOST_SLOTS:
            raise SettingError(f"A runner has 1 to {MOST_SLOTS} slots, not {count}.")
        return [Slot() for _ in range(count)]
    nvidia = len(hardware.nvidia_cards())
    amd = 0 if nvidia else len(hardware.amd_targets())
    allowed = _allowed_on_amd(amd) if amd else _read_mask(CUDA)
    for gpu in gpus or []:
        if not GPU_NAME.fullmatch(gpu):
            raise SettingError(f"{gpu!r} is not a GPU's number or UUID.")
        if allowed is not None and gpu not in allowed:
            raise SettingError(f"GPU {gpu} is outside the runner's own mask: {', '.join(allowed) or 'none'}.")
        if allowed is None and gpu.isdecimal() and 0 < nvidia <= int(gpu):
            raise SettingError(f"There is no GPU {gpu}: this machine has {nvidia}, numbered from 0.")
    found = [str(number) for number in range(nvidia)] if allowed is None else allowed
    chosen = gpus or (hardware.without_integrated(found) if amd else found)
    return [Slot(gpu, _mask(gpu, bool(amd))) for gpu in chosen] or [Slot()]


def _mask(gpu: str, amd: bool) -> dict[str, str]:
    if amd:  # HIP applies the other two masks to what ROCR's leaves, so they must not repeat its number
        return {ROCR: gpu, HIP: "0", CUDA: "0"}
    order = {} if CUDA in os.environ else {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}  # as nvidia-smi numbers them
    return {CUDA: gpu, ROCR: gpu, **order}


def _allowed_on_amd(count: int) -> list[str]:
    outer, inner = _read_mask(ROCR), _read_mask(HIP if HIP in os.environ else CUDA)
    outer = [str(number) for number in range(count)] if outer is None else outer
    numbered = {str(number): gpu for number, gpu in enumerate(outer)} | {gpu: gpu for gpu in outer if "-" in gpu}
    return outer if inner is None else [numbered[gpu] for gpu in inner if gpu in numbered]


def _read_mask(name: str) -> list[str] | None:
    """As the drivers read it: up to the first entry that names no GPU, such as -1."""
    if name not in os.environ:
        return None
    gpus = [gpu.strip() for gpu in os.environ[name].split(",")]
    return gpus[: next((index for index, gpu in enumerate(gpus) if not GPU_NAME.fullmatch(gpu)), len(gpus))]
