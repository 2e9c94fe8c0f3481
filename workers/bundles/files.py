"""The files of a case, in a folder, a zip or an upload. They are read in pieces, and nothing outside them is read."""

import io
import math
import os
import posixpath
import stat
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

from workers.harness.onnx_case import MANIFEST, MODEL, REFERENCE_MODEL
from workers.shared.manifest import MAX_BYTES

MIB = 2**20
MAX_FILES = 10_000
MAX_IN_MEMORY = 128 * MIB  # of all the tensors that cannot be read in pieces
MAX_PARSED = 64 * MIB  # at a time, since protobuf makes several copies
ALWAYS_UNPACKED, MOST_GROWTH = 256 * MIB, 20  # real weights hardly compress
DATA_SET = "test_data_set_"
TENSOR_SUFFIXES = (".pb", ".npy", ".npz")
BESIDE_A_MODEL = (f"{DATA_SET}*", *(f"{role}*{suffix}" for role in ("input", "output") for suffix in TENSOR_SUFFIXES))
LFS_POINTER = b"version https://git-lfs"

Uploads = Mapping[str, bytes | Path]  # by their names; a large one is spooled to disk
Source = Path | bytes | Uploads


class BundleError(Exception):
    """What is wrong with an ONNX case, in one line."""

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(message.split()).encode(errors="replace").decode())


@dataclass(frozen=True)
class File:
    size: int
    open: Callable[[], IO[bytes]] = field(compare=False, repr=False)  # each call gives a new, seekable stream

    def starts_with(self, prefix: bytes) -> bool:
        with self.open() as stream:
            return stream.read(len(prefix)) == prefix


@dataclass(frozen=True)
class LargeFile(File):
    """A member of a case that its bundle only names."""

    digest: str


def as_file(content: bytes | Path) -> File:
    if isinstance(content, bytes):
        return File(len(content), partial(io.BytesIO, content))
    return File(content.stat().st_size, lambda: content.open("rb"))


def spliced(head: bytes, file: File, offset: int, length: int) -> File:
    """Some bytes, and then a part of another file."""
    size = len(head) + length
    return File(size, lambda: io.BufferedReader(_Splice(head, file.open(), offset, size)))


class _Splice(io.RawIOBase):
    def __init__(self, head: bytes, stream: IO[bytes], offset: int, size: int) -> None:
        self._head, self._stream, self._size = head, stream, size
        self._shift, self._position = offset - len(head), 0

    def readinto(self, buffer: Any) -> int:
        wanted = max(0, min(len(buffer), self._size - self._position, MIB))
        data = self._head[self._position : self._position + wanted]
        if wanted and not data:
            self._stream.seek(self._position + self._shift)
            data = self._stream.read(wanted)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._stream.close()
        super().close()


@dataclass
class Files:
    label: str  # what messages call them
    names: dict[str, File]
    unlisted: Callable[[str], File | None] = lambda name: None  # finds external data in a folder that is not listed
    room: int = MAX_IN_MEMORY  # what is left to `spend`
    growth: float = math.inf  # what is left to `unpack`

    def error(self, problem: str) -> BundleError:
        return _refusal(self.label, problem)

    def find(self, name: str) -> File | None:
        return self.names.get(name) or self.unlisted(name)

    def only(self, names: Iterable[str]) -> "Files":
        return replace(self, names={name: self.names[name] for name in names})

    def within(self, folder: str) -> "Files":
        names = {name.removeprefix(folder): file for name, file in self.names.items() if name.startswith(folder)}
        return replace(self, names=names, unlisted=lambda name: self.unlisted(folder + name))

    def read(self, name: str) -> bytes:
        file = self.names[name]
        if file.size > MAX_PARSED:
            raise self.error(f"{name} is too large (at most {MAX_PARSED // MIB} MiB)")
        with self.reading(name), file.open() as stream:
            return stream.read(file.size)

    @contextmanager
    def reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # zipfile alone raises half a dozen kinds
            if isinstance(error, BundleError) or isinstance(self.names.get(name), LargeFile):
                raise  # a store that fails says nothing about the case
            raise self.error(f"{name} cannot be read ({error})") from None

    def spend(self, size: int) -> None:
        """Counts what is held in memory. Tensors can outgrow their files, as when small integers are widened."""
        self.room -= size
        if self.room < 0:
            most = f"at most {MAX_IN_MEMORY // MIB} MiB of them may be other than large arrays of raw bytes in C order"
            raise self.error(f"its tensors are too large ({most})")

    def unpack(self, size: int) -> None:
        """Counts what comes out of zips, so that a stranger's small attachment cannot fill the store."""
        self.growth -= size
        if self.growth < 0:
            raise self.error(f"it is too large when unpacked (over {MOST_GROWTH} times its size); send it uncompressed")

    def check_size(self, files: Iterable[File]) -> None:
        sizes = [file.size for file in files]
        if len(sizes) > MAX_FILES:
            raise self.error(f"it is too large (at most {MAX_FILES:,} files)")
        if sum(sizes) > MAX_BYTES:
            raise self.error(f"it is too large ({size_in_words(sum(sizes))}; at most {size_in_words(MAX_BYTES)})")


def size_in_words(size: int) -> str:
    return f"{size / 1024 / MIB:,.4g} GiB" if size >= 1024 * MIB else f"{size / MIB:.4g} MiB"


def is_hidden(name: str) -> bool:
    return "/." in f"/{name}"


def model_among(names: Iterable[str]) -> str | None:
    models = [name for name in names if name.endswith(".onnx") and "/" not in name]
    return models[0] if len(models) == 1 else MODEL if MODEL in models else None


def source_files(source: Source, alone: bool = False) -> Files:
    """The files of a folder, a zip, a bare model, or files that were uploaded together.

    A model.onnx with tensors beside it stands for its folder, unless it is to be taken `alone`.
    """
    try:
        if not isinstance(source, Path | bytes):
            return _uploaded_files(source)
        if isinstance(source, Path) and not source.is_file():
            return _folder_files(source)
        file = as_file(source)
        if file.starts_with(b"PK"):
            return archive_files(file)
        if isinstance(source, bytes):
            return Files("The file", {MODEL: file})
        if not alone and source.name == MODEL and any(any(source.parent.glob(each)) for each in BESIDE_A_MODEL):
            return _folder_files(source.parent)
        name = source.name if source.suffix == ".onnx" else MODEL
        return Files(str(source), {name: file}, _Folder(source.parent, source, str(source)).find)
    except OSError as error:
        raise BundleError(f"{error.filename} cannot be read ({error.strerror}).") from None


def _uploaded_files(uploads: Uploads) -> Files:
    files = Files("The upload", {name: as_file(content) for name, content in uploads.items()})
    files.check_size(files.names.values())
    files.growth = ALWAYS_UNPACKED + MOST_GROWTH * sum(file.size for file in files.names.values())
    if len(uploads) == 1 and (file := next(iter(files.names.values()))).starts_with(b"PK"):
        return archive_files(file)
    models = _without_references([name for name in uploads if name.endswith(".onnx")])
    if len(models) != 1:
        raise files.error(f"it has several models ({', '.join(models[:5])})" if models else "it has no .onnx file")
    root = _folder_of(models[0])
    return replace(files, names={name.removeprefix(root): file for name, file in files.names.items()})


def _folder_of(name: str) -> str:
    return name[: name.rfind("/") + 1]


def _without_references(models: list[str]) -> list[str]:
    references = {_folder_of(name) + REFERENCE_MODEL for name in models}
    return [name for name in models if name not in references]


@dataclass(frozen=True)
class _Folder:
    """A link may lead to a file in it, or to one beside the model's real file, as in Hugging Face's cache.

    Any other could carry a private file into a case that someone else prepared.
    """

    path: Path
    model: Path
    label: str

    def find(self, name: str) -> File | None:
        path = Path(os.path.realpath(self.path / name))
        if not os.path.isfile(path):  # noqa: PTH113 (pathlib raises for a name that is too long)
            return None
        if path.parent == Path(os.path.realpath(self.model)).parent:
            folder = path.parent
        elif not path.is_relative_to(folder := self.path.resolve()):
            raise _refusal(self.label, f"{name} is a symbolic link that leaves the folder")
        if is_hidden(path.relative_to(folder).as_posix()):  # a clone's .git/config may hold a token
            raise _refusal(self.label, f"{name} is a symbolic link to a hidden file, or into a hidden folder")
        return as_file(path)

    def listed(self, name: str) -> File:
        """A file that cannot be used is refused only if the case needs it."""

        def refuse() -> IO[bytes]:
            self.find(name)
            raise _refusal(self.label, f"{name} is a broken symbolic link or a special file")

        if stat.S_ISREG((self.path / name).lstat().st_mode):
            return as_file(self.path / name)
        try:
            return self.find(name) or File(0, refuse)
        except BundleError:
            return File(0, refuse)


def _folder_files(path: Path) -> Files:
    label = str(path)
    if not path.is_dir():
        raise _refusal(label, "there is no such folder or model")
    names: list[str] = []
    for parent, folders, found in os.walk(path):
        if linked := [name for name in folders if name.startswith(DATA_SET) and Path(parent, name).is_symlink()]:
            raise _refusal(label, f"{linked[0]} is a symbolic link to a folder")
        folders[:] = [name for name in folders if not name.startswith(".")]  # such as .git and .venv
        names += [Path(parent, name).relative_to(path).as_posix() for name in found]
        if len(names) > MAX_FILES:
            raise _refusal(label, f"it is too large (at most {MAX_FILES:,} files)")
    folder = _Folder(path, path / (model_among(names) or MODEL), label)
    return Files(label, {name: folder.listed(name) for name in names}, folder.find)


def archive_files(file: File) -> Files:
    """The case may lie at the top of the zip, or in a folder."""
    files = Files("The archive", {}, growth=ALWAYS_UNPACKED + MOST_GROWTH * file.size)
    files.check_size([file])
    try:
        archive = open_archive(file)
    except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
        raise files.error(f"it is not a zip file that can be read ({error})") from None
    for entry in archive.infolist():
        name = posixpath.normpath(entry.filename.replace("\\", "/"))
        if name.startswith("/") or ".." in name.split("/"):
            raise files.error(f"{entry.filename} lies outside it")
        if stat.S_ISLNK(entry.external_attr >> 16):
            raise files.error(f"{name} is a symbolic link")
        if not entry.filename.endswith(("/", "\\")) and not name.startswith("__MACOSX/"):
            files.names[name] = File(entry.file_size, partial(archive.open, entry))  # which reads no more than that
    files.check_size(files.names.values())
    files.unpack(sum(member.size for member in files.names.values()))
    models = [name for name in files.names if name.endswith(".onnx") or posixpath.basename(name) == MANIFEST]
    roots = set(map(_folder_of, _without_references(models)))
    if len(roots) > 1:
        raise files.error("it has models in several folders")
    return files.within(next(iter(roots), ""))


def open_archive(file: File) -> zipfile.ZipFile:
    """A zip that is safe to read. It stays open as long as any of its members can be opened."""
    stream = _ArchiveReader(_Splice(b"", file.open(), 0, file.size))
    archive = zipfile.ZipFile(stream)
    stream.is_listing = False
    # zipfile unpacks a piece of bzip2 or LZMA all at once, however large that makes it.
    if any(entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in archive.infolist()):
        raise NotImplementedError("its compression is not deflate, the usual one")
    return archive


class _ArchiveReader(io.BufferedReader):
    """zipfile reads the list of members in one piece, and takes ten times that to hold it."""

    is_listing = True

    def read(self, size: int | None = -1) -> bytes:
        if self.is_listing and (size or 0) > 8 * MIB:
            raise ValueError("it has too many files")
        return super().read(size)


def _refusal(label: str, problem: str) -> BundleError:
    return BundleError(f"{label} is not a usable ONNX case: {problem}.")
