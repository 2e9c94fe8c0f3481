"""The files that came with a request."""

import posixpath
from collections.abc import Sequence
from pathlib import Path

from django.core.files.uploadedfile import TemporaryUploadedFile, UploadedFile

from tracker.base.errors import UserError
from tracker.base.text import clean

OUR_SUFFIXES = (".py", ".onnx", ".zip", ".pb", ".npy", ".npz")


def read_uploads(uploads: Sequence["UploadedFile[bytes]"]) -> dict[str, bytes | Path]:
    """Each one by its path. Those of a large request stay where Django has spooled them, until it is answered."""
    files = {
        _path_of(upload): Path(upload.temporary_file_path())
        if isinstance(upload, TemporaryUploadedFile)
        else upload.read()
        for upload in uploads
    }
    if len(files) < len(uploads):
        raise UserError("Two of the files have the same name. Put each data set in its folder, or send a zip.")
    return files


def _path_of(upload: "UploadedFile[bytes]") -> str:
    """An upload's name can hold no slash, so the pages write it as in a URL. Our own endings may be in capitals."""
    path = clean(upload.name or "").replace("%2F", "/")
    stem, ending = posixpath.splitext(path)
    return stem + ending.lower() if ending.lower() in OUR_SUFFIXES else path
