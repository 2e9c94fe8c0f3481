"""The runner's copies of reproducers, by digest."""

import hashlib
import io
import re
import uuid
import zipfile
from itertools import islice
from pathlib import Path
from threading import Event

from workers.api import Api
from workers.cache import Entry
from workers.protocol import Job, ReproducerKind

SUFFIXES = {ReproducerKind.ONNX: ".zip", ReproducerKind.SCRIPT: ".py", ReproducerKind.COMMAND: ".sh"}
DIGESTS_PER_REQUEST = 250


def fetch_reproducers(jobs: list[Job], store: Entry, api: Api, cancelled: Event) -> dict[int, Path]:
    """The file of each job, by id. A job is left out if the tracker has no content that fits its digest."""
    valid = [job for job in jobs if re.fullmatch("[0-9a-f]{64}", job.reproducer)]
    paths = {job.id: store.folder / f"case_{job.reproducer}{SUFFIXES[job.kind]}" for job in valid}
    digests = {paths[job.id]: job.reproducer for job in valid}
    missing = {path: digest for path, digest in digests.items() if not _is_intact(path, digest)}
    wanted = iter(list(missing.items()))
    while group := dict(islice(wanted, DIGESTS_PER_REQUEST)):
        with zipfile.ZipFile(io.BytesIO(api.reproducers(sorted(set(group.values())), cancelled))) as archive:
            names = set(archive.namelist())
            for path, digest in group.items():
                if digest in names and hashlib.sha256(content := archive.read(digest)).hexdigest() == digest:
                    draft = path.with_name(uuid.uuid4().hex)
                    draft.write_bytes(content)
                    draft.replace(path)
                    del missing[path]
        store.seal()
    return {job: path for job, path in paths.items() if path not in missing}


def _is_intact(path: Path, digest: str) -> bool:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == digest
    except FileNotFoundError:
        return False
