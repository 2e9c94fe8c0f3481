"""Failures of the machine, which say nothing about the code under test."""

import re
import shutil
from pathlib import Path

FULL_DISK_BYTES = 4 * 1024 * 1024
FULL_DISK = re.compile("No space left on device|Disk quota exceeded")
NO_DEVICE = re.compile(
    "get_device_id: No device|hipErrorNoDevice|no ROCm-capable device|No HIP GPUs are available|cudaErrorNoDevice"
    "|CUDA_ERROR_NO_DEVICE|no CUDA-capable device|No CUDA GPUs are available|Found no NVIDIA driver"
    "|CUDA driver version is insufficient|Torch not compiled with CUDA enabled"
)


def machine_fault(log: str, folder: Path, died: bool = True) -> str:
    """Why a failure is no evidence, or "" if it is. A program that only warns of a missing device may still fail."""
    if FULL_DISK.search(log) or shutil.disk_usage(folder).free < FULL_DISK_BYTES:
        return "The runner's disk is full."
    if died and (match := NO_DEVICE.search(log[-4000:])):
        return f"The runner has no device: {match[0]}"
    return ""
