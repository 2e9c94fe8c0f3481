"""Sends logs to a server from CI's machine."""

import io
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryFile
from typing import IO, Any

from tracker.base.remote import Remote, project_route
from tracker.issues.uploads import logs
from tracker.issues.uploads.ci import Tested
from tracker.issues.uploads.receipts import Receipt
from tracker.reports.unpacking import GZIP, ZIP, refuse_if_too_large


class Server:
    def __init__(self, address: str, project: str, tested: Tested, environment: str | None) -> None:
        self._remote, self._route = Remote(address), f"{project_route(project)}/uploads"
        self._place = tested._asdict() | {"parents": ",".join(tested.parents), "environment": environment}

    def send(self, stream: IO[bytes], name: str) -> Receipt:
        with _packed(stream, name) as packed:
            return self._remote.call("POST", self._route, _receipt, params=self._place, files={"file": (name, packed)})


def _receipt(answer: Any) -> Receipt:
    return Receipt.model_validate(answer["uploads"][0])


@contextmanager
def _packed(stream: IO[bytes], name: str) -> Iterator[IO[bytes]]:
    is_archive = stream.read(4).startswith((GZIP, *ZIP))
    with TemporaryFile() as copy:
        packed = stream if is_archive else copy
        with logs.naming_the_file(name):
            refuse_if_too_large(stream.seek(0, io.SEEK_END))
            if not is_archive:
                stream.seek(0)
                with logs.gzip_writer(copy) as packer:
                    shutil.copyfileobj(stream, packer)
            logs.refuse_if_too_large_to_send(packed.tell())
        packed.seek(0)
        yield packed
