"""Waitress takes in a whole request before Django sees it. So a large one is judged here, by its headers.

A large answer is broken off here too, if nobody reads it.
"""

import shutil
import time
from contextlib import closing
from http import HTTPStatus
from tempfile import TemporaryFile
from typing import Any

from django.conf import settings
from django.contrib.auth import SESSION_KEY
from django.contrib.sessions.backends.db import SessionStore
from django.db import Error as DatabaseError
from django.db import connection
from django.http import parse_cookie
from waitress.buffers import FileBasedBuffer
from waitress.channel import HTTPChannel
from waitress.parser import HTTPRequestParser
from waitress.utilities import Error

from tracker.models import Token
from workers.shared.manifest import MAX_BYTES

LARGEST_FROM_ANYONE = 128 * 2**20
LARGEST = MAX_BYTES + 2**26  # with room for the rest of a form
COPIES = 2  # waitress's, and Django's
SECONDS_TO_STALL = 60


class _Refusal(Error):
    def __init__(self, status: HTTPStatus, text: str) -> None:
        super().__init__(text)
        self.code, self.reason = status.value, status.phrase


class _Request(HTTPRequestParser):
    _is_admitted = False

    def received(self, data: bytes) -> int:
        consumed = super().received(data)
        size = max(self.content_length, self.body_bytes_received)  # one that comes in chunks states no length
        if size > LARGEST:
            text = f"An upload may have at most {MAX_BYTES >> 30} GiB."
            self.error = _Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, text)
        elif size > LARGEST_FROM_ANYONE and not (self._is_admitted or self.error):
            self.error = self._admit(size)
        if self.error:
            self.completed, self.expect_continue = True, False  # or waitress would ask for the body all the same
        return consumed

    def _admit(self, size: int) -> Any:
        try:
            if not _is_known(self.headers):
                text = f"More than {LARGEST_FROM_ANYONE >> 20} MiB is taken only with a valid token, or once signed in."
                return _Refusal(HTTPStatus.UNAUTHORIZED, text)
        except DatabaseError:
            return _Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "The database does not answer.")
        if shutil.disk_usage(settings.FILE_UPLOAD_TEMP_DIR).free < COPIES * size:
            return _Refusal(HTTPStatus.INSUFFICIENT_STORAGE, "The server's disk has no room for this upload.")
        receiver: Any = self.body_rcv
        with closing(receiver.buf) as so_far:
            spool: Any = TemporaryFile(dir=settings.FILE_UPLOAD_TEMP_DIR)  # noqa: SIM115  # waitress closes it
            receiver.buf = FileBasedBuffer(spool, so_far)
        self._is_admitted = True
        return None


class Channel(HTTPChannel):
    parser_class = _Request

    def write_soon(self, data: Any) -> int:
        self.last_activity = time.time()  # an answer that took long to make has not stalled
        return super().write_soon(data)

    def writable(self) -> Any:
        """A thread waits for whoever downloads a large file, and waitress would let it wait for ever."""
        is_waited_for = self.requests and self.total_outbufs_len > self.adj.outbuf_high_watermark
        if is_waited_for and time.time() - self.last_activity > SECONDS_TO_STALL:
            self.handle_close()
            return False
        return super().writable()


def _is_known(headers: Any) -> bool:
    """Only so that a stranger cannot fill the disk. The route still decides who may do what."""
    secret = headers.get("AUTHORIZATION", "").rpartition(" ")[2]
    session = SessionStore(parse_cookie(headers.get("COOKIE", "")).get(settings.SESSION_COOKIE_NAME))
    with closing(connection):
        return any(Token.find(kind, secret) for kind in (Token.Kind.API, Token.Kind.RUNNER)) or SESSION_KEY in session
