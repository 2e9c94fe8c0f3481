"""Named values in a file, as they travel to a backend and back: one line of JSON, and then each tensor's bytes.

numpy's own formats would need pickle for strings, and have no narrow types, sequences or optionals.
"""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from .tensors import NARROW_TYPES, NUMPY_TYPES, STRING, Tensor, UnreadableError

ELEMENT_TYPES = {np.dtype(code).name: number for number, code in NUMPY_TYPES.items()}
ELEMENT_TYPES.update({kind.name: number for number, kind in NARROW_TYPES.items()})  # as ml_dtypes names them too


def write_values(path: str, values: dict[str, Any], declared: dict[str, int] | None = None) -> None:
    """Each value is an array, a Tensor, a list of values, or None. A model may have `declared` their element types."""
    chunks = []

    def describe(value: Any, element_type: int | None = None) -> Any:
        if isinstance(value, (list, tuple)) and not isinstance(value, Tensor):
            return [describe(item) for item in value]
        if value is None:
            return None
        tensor = _as_tensor(value, element_type)
        chunks.append(tensor.raw)
        strings = [text.decode("latin-1") for text in tensor.strings]
        return {"type": tensor.element_type, "shape": tensor.shape, "bytes": tensor.raw.nbytes, "strings": strings}

    header = json.dumps({name: describe(value, (declared or {}).get(name)) for name, value in values.items()})
    # Emptying a file first would make ext4 write it to the disk at once, and the next call wait for that.
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
        file.writelines([header.encode(), b"\n", *chunks])
        file.truncate()


def read_values(path: str) -> dict[str, Any]:
    """Each value is a Tensor with memory of its own, a list of values, or None."""
    with Path(path).open("rb") as file:

        def read(entry: Any) -> Any:
            if not isinstance(entry, dict):
                return None if entry is None else [read(item) for item in entry]
            raw = np.empty(entry["bytes"], "u1").data
            if file.readinto(raw) != len(raw):
                raise EOFError("a tensor is cut short")
            strings = tuple(text.encode("latin-1") for text in entry["strings"])
            return Tensor(entry["type"], tuple(entry["shape"]), raw, strings)

        return {name: read(entry) for name, entry in json.loads(file.readline()).items()}


def _as_tensor(value: Any, declared: int | None) -> Tensor:
    """A backend that lacks the narrow type that a model has `declared` may hand back its bits."""
    if isinstance(value, Tensor):
        return value
    array = np.asarray(value)
    if array.dtype.kind in "OSU" and all(isinstance(item, (str, bytes)) for item in array.flat):
        strings = (item.encode(errors="surrogateescape") if isinstance(item, str) else item for item in array.flat)
        return Tensor(STRING, array.shape, memoryview(b""), tuple(strings))
    element_type = ELEMENT_TYPES.get(array.dtype.name)
    if declared in NARROW_TYPES and array.dtype.kind == "u" and array.itemsize * 8 == NARROW_TYPES[declared].bits:
        element_type = declared
    if element_type is None:
        raise UnreadableError(f"a value of the type {type(value).__name__} ({array.dtype}) is not a tensor")
    raw = np.ascontiguousarray(array, NUMPY_TYPES.get(element_type)).reshape(-1).view("u1")
    if element_type in NARROW_TYPES and NARROW_TYPES[element_type].bits < 8:
        planes = np.unpackbits(raw[:, None], axis=1, count=NARROW_TYPES[element_type].bits, bitorder="little")
        raw = np.packbits(planes, bitorder="little")
    return Tensor(element_type, array.shape, raw.data)
