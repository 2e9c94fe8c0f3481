"""The large files that a bundle names, and the folder that they make together with it. None of this needs onnx."""

import io
import json
import os
import re
import shutil
import zipfile
from pathlib import Path
from typing import Any

from workers.harness.onnx_case import MANIFEST, MODEL, REFERENCE

MAX_BYTES = 32 * 2**30  # of a whole case
FILE_PREFIX = "file_"  # a runner keeps each large file beside the bundle, under this and its digest
NEVER_EXTERNAL = re.compile(rf"({REFERENCE})?{MODEL}|test_data_set_\d+/.*")


def read_manifest(bundle: bytes | Path) -> dict[str, Any]:
    """Empty for a small case that has no expected outputs and names no reference."""
    with zipfile.ZipFile(io.BytesIO(bundle) if isinstance(bundle, bytes) else bundle) as archive:
        return dict(json.loads(archive.read(MANIFEST))) if MANIFEST in archive.namelist() else {}


def large_files(bundle: bytes | Path) -> dict[str, str]:
    """The SHA-256 of each, by its path in the case."""
    return {path: file["digest"] for path, file in read_manifest(bundle).get("files", {}).items()}


def lay_out(bundle: Path, folder: Path) -> None:
    """Makes the case's folder from a bundle and the large files beside it.

    External data is copied, since onnx refuses any link to it and ONNX Runtime a symbolic one. The rest is linked.
    """
    with zipfile.ZipFile(bundle) as archive:
        archive.extractall(folder)
    for path, digest in large_files(bundle).items():
        stored, place = bundle.with_name(FILE_PREFIX + digest), folder / path
        if not place.resolve().is_relative_to(folder.resolve()):
            raise ValueError(f"{path} lies outside the case")
        place.parent.mkdir(parents=True, exist_ok=True)
        if NEVER_EXTERNAL.fullmatch(path) and stored.stat().st_dev == folder.stat().st_dev:
            os.link(stored, place)
        else:
            shutil.copyfile(stored, place)
