"""The store as a folder."""

import os
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from django.core.files.storage import FileSystemStorage

from tracker.models.store import CHUNK_BYTES

DRAFTS = "drafts"
SECONDS_TO_KEEP_A_DRAFT = 3600  # since its last byte


class Folder(FileSystemStorage):
    """Django's own writes in place, so a reader or a power cut could find half a file."""

    def get_available_name(self, name: str, max_length: int | None = None) -> str:
        return name

    def _save(self, name: str, content: IO[bytes]) -> str:
        path, drafts = Path(self.path(name)), Path(self.path(DRAFTS))
        for folder in (drafts.parent, drafts, path.parent):
            folder.mkdir(mode=0o700, exist_ok=True)
        _delete_abandoned(drafts)
        descriptor, draft = tempfile.mkstemp(dir=drafts)
        try:
            with os.fdopen(descriptor, "wb") as file:
                shutil.copyfileobj(content, file, CHUNK_BYTES)
                file.flush()
                os.fsync(descriptor)
            Path(draft).replace(path)
        finally:
            Path(draft).unlink(missing_ok=True)
        for folder in (path.parent, drafts.parent):
            _flush(folder)
        return name


def _delete_abandoned(drafts: Path) -> None:
    for draft in drafts.iterdir():
        with suppress(FileNotFoundError):
            if draft.stat().st_mtime < time.time() - SECONDS_TO_KEEP_A_DRAFT:
                draft.unlink()


def _flush(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
