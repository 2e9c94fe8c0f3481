"""Arrays in .npy and .npz files. Their headers are enough to check them, so a large one is never held in memory."""

import math
import posixpath
import zipfile
import zlib
from dataclasses import dataclass
from functools import partial
from tokenize import TokenError
from typing import Any

import numpy as np
from onnx import helper

from workers.bundles.files import LFS_POINTER, BundleError, File, Files, open_archive
from workers.bundles.protos import array_file, tensor_file

BAD_HEADER = (ValueError, TypeError, SyntaxError, TokenError)  # which numpy parses as Python
UNREADABLE = (*BAD_HEADER, EOFError, OSError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class StoredArray:
    file: str
    key: str | None  # in an .npz
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    is_fortran: bool
    content: File
    offset: int  # of the elements

    @property
    def name(self) -> str:
        return posixpath.splitext(posixpath.basename(self.file))[0] if self.key is None else self.key

    def __str__(self) -> str:
        return self.file if self.key is None else f"{self.key} of {self.file}"

    @property
    def native_type(self) -> np.dtype[Any]:
        """The type that onnx has for it."""
        return np.dtype(object) if self.dtype.kind in "SU" else self.dtype.newbyteorder("=")

    def load(self) -> Any:
        try:
            with self.content.open() as stream:
                array = np.lib.format.read_array(stream)
            text = np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array
            return text.astype(self.native_type, order="C", copy=False)
        except UNREADABLE as error:
            raise BundleError(f"{self} cannot be read ({error}).") from None

    def as_tensor(self, files: Files, name: str) -> File:
        """As the .pb file of a data set."""
        try:
            element_type = helper.np_dtype_to_tensor_dtype(self.native_type)
        except (ValueError, TypeError, KeyError):
            raise BundleError(f"{self} holds {self.dtype}, which ONNX has no type for; save it as a .pb.") from None
        if self.dtype == self.native_type and not self.is_fortran:
            return tensor_file(name, element_type, list(self.shape), self.content, self.offset)
        files.spend(2 * self.content.size)
        return array_file(name, self.load())


def arrays_in(name: str, file: File) -> list[StoredArray]:
    """Those of an .npz, or the one of an .npy."""
    try:
        if file.starts_with(LFS_POINTER):
            raise BundleError(f"{name} is only a Git LFS pointer; fetch the file with `git lfs pull`.")
        if not file.starts_with(b"PK"):
            return [_read_header(name, None, file)]
        archive = open_archive(file)
        members = {entry.filename: File(entry.file_size, partial(archive.open, entry)) for entry in archive.infolist()}
        return [_read_header(name, key.removesuffix(".npy"), member) for key, member in members.items()]
    except UNREADABLE:
        problem = "is not a whole file of plain arrays, as np.save and np.savez write them"
        raise BundleError(f"{name} {problem} (pickled objects are never loaded).") from None


def _read_header(name: str, key: str | None, file: File) -> StoredArray:
    with file.open() as stream:
        is_first_version = np.lib.format.read_magic(stream) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, is_fortran, dtype = read(stream)
        offset = stream.tell()
    if dtype.hasobject or min(shape, default=0) < 0 or offset + math.prod(shape) * dtype.itemsize > file.size:
        raise ValueError("pickled, or cut short")
    return StoredArray(name, key, dtype, shape, is_fortran, file, offset)
