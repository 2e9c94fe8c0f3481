"""The store as a bucket of S3, or of a server that speaks its protocol."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from django.core.files import File
from storages.backends.s3 import S3Storage
from storages.utils import safe_join

CLIENT = Config(
    connect_timeout=5,
    retries={"mode": "standard", "total_max_attempts": 3},
    # Many servers refuse the checksums that are the default. Each file is checked by its digest when it is read.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
TRANSFER = TransferConfig(max_concurrency=3)
TRANSFER.max_in_memory_upload_chunks = 3  # of 8 MiB


class Bucket(S3Storage):  # type: ignore[misc]
    """Fails with OSError, as a folder does. It also streams, where django-storages reads a whole file into memory."""

    def __init__(self, **options: Any) -> None:
        super().__init__(client_config=CLIENT, transfer_config=TRANSFER, **options)
        os.register_at_fork(after_in_child=self._forget_connections)

    def size(self, name: str) -> int:
        with _as_os_errors():
            return int(super().size(name))

    def exists(self, name: str) -> bool:
        with _as_os_errors():
            return bool(super().exists(name))

    def delete(self, name: str) -> None:
        with _as_os_errors():
            super().delete(name)

    def _save(self, name: str, content: IO[bytes]) -> str:
        with _as_os_errors():
            return str(super()._save(name, content))

    def _open(self, name: str, mode: str = "rb") -> "File[bytes]":
        with _as_os_errors():
            return File(io.BufferedReader(_Download(self.bucket.Object(safe_join(self.location, name)))), name)

    def _forget_connections(self) -> None:
        self.__setstate__(self.__getstate__())


class _Download(io.RawIOBase):
    """One request serves all reads until the next seek."""

    def __init__(self, stored: Any) -> None:
        self._stored, self._size, self._position = stored, stored.content_length, 0
        self._body: Any = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position: int = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        if position != self._position:
            self._hang_up()
            self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        with _as_os_errors():
            self._body = self._body or self._stored.get(Range=f"bytes={self._position}-")["Body"]
            piece = self._body.read(len(buffer))
        buffer[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)

    def close(self) -> None:
        self._hang_up()
        super().close()

    def _hang_up(self) -> None:
        if self._body:
            self._body.close()
        self._body = None


@contextmanager
def _as_os_errors() -> Iterator[None]:
    """Only an answer's code is passed on, since some servers quote the key that they refuse."""
    try:
        yield
    except ClientError as error:
        code = error.response.get("Error", {}).get("Code")
        if code in ("404", "NoSuchKey"):
            raise FileNotFoundError from None
        raise OSError(f"it answered {code}") from None
    except BotoCoreError as error:
        raise OSError(str(error).partition("\n")[0].rstrip(".")) from None
