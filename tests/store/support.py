"""Cases with large files, which are a few megabytes here."""

import hashlib
import random
from datetime import timedelta
from pathlib import Path

from django.conf import settings
from django.utils import timezone

from tracker.issues.cases import CaseOptions, add_cases
from tracker.issues.reproducers import NewReproducer
from tracker.models import Blob
from tracker.models.blobs import LARGEST_IN_DATABASE
from tracker.models.store import InMemory, name_of
from workers.protocol import ReproducerKind


def large(seed, size=LARGEST_IN_DATABASE + 1):
    return InMemory(random.Random(seed).randbytes(size))


def with_files(name, *files, **fields):
    """Enough of a model to be stored, though not to be run."""
    by_path = {f"weights{number}": file for number, file in enumerate(files)}
    return NewReproducer(ReproducerKind.ONNX, name.encode(), large_files=by_path, **fields)


def add(project, name, reproducer):
    issue, _ = add_cases(project, 1, {name: reproducer}, CaseOptions(), "tests")
    return issue.cases.get(name=name)


def path_of(file):
    return Path(settings.STORE, name_of(file.digest))


def stored(folder=None):
    """The digests of what the files hold, which must be their names."""
    files = [path for path in Path(folder or settings.STORE).rglob("*") if path.is_file()]
    assert [hashlib.sha256(path.read_bytes()).hexdigest() for path in files] == [path.name for path in files]
    return {path.name for path in files}


def damage(path):
    content = bytearray(path.read_bytes())
    content[1000] ^= 1
    path.write_bytes(content)


def pass_days(days):
    Blob.objects.exclude(put_at=None).update(put_at=timezone.now() - timedelta(days=days))
