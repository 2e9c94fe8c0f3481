"""The runner's copies of reproducers and of their files. Each is fetched once, and checked against its digest."""

import hashlib
import io
import re
import uuid
import zipfile
from functools import lru_cache
from itertools import islice
from pathlib import Path
from threading import Event

from workers import protocol
from workers.client.api import Api
from workers.execution.attachments import files_of
from workers.machine.cache import Entry, lock
from workers.protocol import PIECE_BYTES, Job, ReproducerKind
from workers.shared.errors import CancelledError

DIGESTS_PER_REQUEST = 250


def fetch_reproducers(jobs: list[Job], store: Entry, api: Api, cancelled: Event) -> dict[int, Path]:
    """The file of each job, by id. A job is left out if the tracker has no content that fits its digest."""
    valid = [job for job in jobs if re.fullmatch("[0-9a-f]{64}", job.reproducer)]
    paths = {job.id: store.folder / f"case_{job.reproducer}{protocol.SUFFIXES[job.kind]}" for job in valid}
    missing = _fetch({paths[job.id]: job.reproducer for job in valid}, store, api, cancelled)
    for path, kind in {paths[job.id]: job.kind for job in valid if paths[job.id] not in missing}.items():
        lacking = _fetch(files_of(path, kind), store, api, cancelled)
        if lacking and kind == ReproducerKind.ONNX:  # a script's run names what it lacks
            missing.add(path)
    return {job: path for job, path in paths.items() if path not in missing}


def _fetch(digests: dict[Path, str], store: Entry, api: Api, cancelled: Event) -> set[Path]:
    """Returns those that are still missing."""
    missing = set()
    wanted = iter([(path, digest) for path, digest in digests.items() if not _is_intact(path, digest)])
    while group := dict(islice(wanted, DIGESTS_PER_REQUEST)):
        with zipfile.ZipFile(io.BytesIO(api.reproducers(sorted(set(group.values())), cancelled))) as archive:
            names = set(archive.namelist())
            for path, digest in group.items():
                if digest in names and hashlib.sha256(content := archive.read(digest)).hexdigest() == digest:
                    draft = path.with_name(uuid.uuid4().hex)
                    draft.write_bytes(content)
                    draft.replace(path)
                    continue
                with lock(store.lock_file(f"fetch-{digest[:2]}"), cancelled):  # another slot may be at it
                    if not (_is_intact(path, digest) or _fetch_in_pieces(path, digest, api, cancelled)):
                        path.unlink(missing_ok=True)
                        missing.add(path)
        store.seal()
    return missing


def _fetch_in_pieces(path: Path, digest: str, api: Api, cancelled: Event) -> bool:
    draft, checksum = path.with_name(f"draft_{digest}"), hashlib.sha256()
    try:
        with draft.open("wb") as file:
            while file.tell() % PIECE_BYTES == 0 and (piece := api.piece(digest, file.tell(), cancelled)):
                if cancelled.is_set():
                    raise CancelledError
                file.write(piece)
                checksum.update(piece)
        if is_whole := checksum.hexdigest() == digest:
            draft.replace(path)
        return is_whole
    finally:
        draft.unlink(missing_ok=True)


def _is_intact(path: Path, digest: str) -> bool:
    """A large file is read again only if it looks changed, or each batch would begin by hashing gigabytes."""
    try:
        status = path.stat()
        if status.st_size <= PIECE_BYTES:
            return _digest_of(path) == digest
        return _digest_while(path, (status.st_ino, status.st_size, status.st_mtime_ns)) == digest
    except FileNotFoundError:
        return False


@lru_cache(maxsize=10_000)
def _digest_while(path: Path, look: tuple[int, ...]) -> str:
    return _digest_of(path)


def _digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
