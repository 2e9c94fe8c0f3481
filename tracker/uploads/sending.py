"""Sending logs to a server, from a machine that has no database."""

import io
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryFile
from typing import IO
from urllib.parse import quote

import httpx

from tracker.errors import UserError
from tracker.reports.sources import GZIP, ZIP, refuse_if_too_large
from tracker.text import without_credentials
from tracker.uploads import logs
from tracker.uploads.receipt import Receipt
from workers.api import connection_options, parse_url

TIMEOUT = httpx.Timeout(600, connect=10)  # the answer comes once the whole log has been read


class Server:
    def __init__(self, address: str, token: str, project: str, revision: str, environment: str | None) -> None:
        self._address, self._token = without_credentials(address), token
        root = address.rstrip("/").removesuffix("/api/v1")
        url = parse_url(f"{root}/api/v1/projects/{quote(project, safe='')}/uploads")
        if url is None:
            raise UserError(f"The server's address must be an http:// or https:// URL, not {self._address!r}.")
        self._url = url.copy_merge_params({"revision": revision, "environment": environment or ""})

    def send(self, stream: IO[bytes], name: str) -> Receipt:
        with _packed(stream, name) as packed:
            try:
                answer = httpx.post(
                    self._url,
                    files={"file": (name, packed)},
                    headers={"Authorization": f"Bearer {self._token}"},
                    timeout=TIMEOUT,
                    **connection_options(self._url),
                )
            except httpx.HTTPError as error:
                raise UserError(f"Cannot reach {self._address}: {error}") from error
        try:
            if answer.is_success:
                return Receipt.model_validate(answer.json()["uploads"][0])
            raise UserError(str(answer.json()["detail"]))
        except (ValueError, LookupError, TypeError) as error:
            raise UserError(f"{self._address} answered {answer.status_code}, and not as Allclose does.") from error


@contextmanager
def _packed(stream: IO[bytes], name: str) -> Iterator[IO[bytes]]:
    is_archive = stream.read(4).startswith((GZIP, *ZIP))
    with TemporaryFile() as copy:
        packed = stream if is_archive else copy
        with logs.naming(name):
            refuse_if_too_large(stream.seek(0, io.SEEK_END))
            if not is_archive:
                stream.seek(0)
                with logs.packing(copy) as packer:
                    shutil.copyfileobj(stream, packer)
            logs.refuse_if_too_large_to_send(packed.tell())
        packed.seek(0)
        yield packed
