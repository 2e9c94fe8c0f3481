"""The store: large files by their SHA-256, in the folder or the bucket that the settings give Django's storage API.

It knows nothing of the database. tracker/models/blobs.py says what goes in it, and for how long.
"""

import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, Protocol

from django.conf import settings
from django.core.files import File
from django.core.files.storage import default_storage

from tracker.base.errors import UserError

CHUNK_BYTES = 2**18


class StoreError(UserError):
    """The store cannot be read or written, which may pass."""


class LostError(StoreError):
    """A file is missing from the store, or damaged."""

    def __init__(self, digest: str, how: str) -> None:
        super().__init__(f"The stored file {digest} is {how}. `allclose doctor` says how to mend it.")
        self.how = how


class ChangedError(UserError):
    def __init__(self) -> None:
        super().__init__("A file changed while it was being stored. Try again.")


class Content(Protocol):
    """Bytes that may be too many to hold at once."""

    @property
    def digest(self) -> str: ...

    @property
    def size(self) -> int: ...

    def open(self) -> IO[bytes]: ...


class InMemory:
    def __init__(self, content: bytes) -> None:
        self._content, self.digest, self.size = content, hashlib.sha256(content).hexdigest(), len(content)

    def open(self) -> IO[bytes]:
        return io.BytesIO(self._content)


def name_of(digest: str) -> str:
    return f"{digest[:2]}/{digest}"


def size_of(digest: str) -> int | None:
    """None if the file is missing."""
    with explained("read"):
        try:
            return default_storage.size(name_of(digest))
        except FileNotFoundError:
            return None


def check_present(digest: str, size: int) -> None:
    if (found := size_of(digest)) != size:
        raise LostError(digest, "missing" if found is None else "damaged")


def has(name: str) -> bool:
    with explained("read"):
        return default_storage.exists(name)


def save(content: Content) -> None:
    """The file appears whole and true to its name, or not at all."""
    with explained("written to"), _checked(content.open(), content.digest, content.size, ChangedError()) as source:
        default_storage.save(name_of(content.digest), File(source))


def open_anywhere(digest: str) -> IO[bytes]:
    """For reading parts of it, which cannot be checked."""
    with explained("read"):
        try:
            return default_storage.open(name_of(digest))
        except FileNotFoundError:
            raise LostError(digest, "missing") from None


def piece(digest: str, start: int, length: int) -> Iterator[bytes]:
    with explained("read"), open_anywhere(digest) as file:
        file.seek(start)
        while length and (chunk := file.read(min(length, CHUNK_BYTES))):
            length -= len(chunk)
            yield chunk


def stream(digest: str, size: int) -> IO[bytes]:
    """A damaged file raises LostError in place of its last piece, so nobody takes it for whole."""
    return _checked(open_anywhere(digest), digest, size, LostError(digest, "damaged"))


def verify(digest: str, size: int) -> None:
    with explained("read"), stream(digest, size) as source:
        while source.read(CHUNK_BYTES):
            pass


def delete(digest: str) -> None:
    with explained("written to"):
        default_storage.delete(name_of(digest))


def chunks(content: Content) -> Iterator[bytes]:
    with explained("read"), content.open() as source:
        while chunk := source.read(CHUNK_BYTES):
            yield chunk


@contextmanager
def explained(verb: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"The store at {settings.STORE} cannot be {verb}: {error.strerror or error}.") from error


def _checked(source: IO[bytes], digest: str, size: int, mismatch: UserError) -> IO[bytes]:
    return io.BufferedReader(_Checked(source, digest, size, mismatch), CHUNK_BYTES)


class _Checked(io.RawIOBase):
    def __init__(self, source: IO[bytes], digest: str, size: int, mismatch: UserError) -> None:
        self._source, self._digest, self._left, self._mismatch = source, digest, size, mismatch
        self._hash = hashlib.sha256()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        piece = self._source.read(len(buffer))
        self._hash.update(piece)
        self._left -= len(piece)
        if (self._left <= 0 or not piece) and self._hash.hexdigest() != self._digest:
            raise self._mismatch
        buffer[: len(piece)] = piece
        return len(piece)

    def close(self) -> None:
        self._source.close()
        super().close()
