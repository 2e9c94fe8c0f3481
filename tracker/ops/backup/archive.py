"""The file: a zip of `manifest.json`, of `store/` laid out as the store is, and of `TABLE.jsonl` for each table.

Each line of a table is one array of values.
"""

import json
import math
import os
import tempfile
import zipfile
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BufferedReader, BufferedWriter
from pathlib import Path
from typing import IO, Annotated, Any, NamedTuple

from pydantic import AwareDatetime, BaseModel, StringConstraints

from tracker.base.errors import UserError
from tracker.models import store
from tracker.ops.backup.tables import Kind, Row, Table
from tracker.ops.database import NEWER, Migration

FORMAT = 1
MANIFEST = "manifest.json"
BUFFER_BYTES = 2**20
NOT_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
# What zipfile raises depends on which byte is wrong.
DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, OverflowError, RuntimeError, ValueError)

Digest = Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]


class Format(BaseModel):
    """Read first, as a newer manifest may have another shape."""

    format: int = FORMAT


class Contents(BaseModel):
    columns: list[str]
    rows: int


class Manifest(Format):
    made_at: AwareDatetime
    migrations: list[Migration]
    counters: dict[str, int]
    tables: dict[str, Contents]
    secret_key: str
    files: dict[Digest, int] = {}  # of the store, with their sizes
    lost_files: list[Digest] = []

    @property
    def rows(self) -> int:
        return sum(table.rows for table in self.tables.values())


class Writer:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive

    def add_table(self, table: Table, rows: Iterable[Row]) -> Contents:
        encode = json.JSONEncoder(
            ensure_ascii=False, check_circular=False, separators=(",", ":"), default=_base64
        ).encode
        member: Any = self._archive.open(f"{table.name}.jsonl", "w", force_zip64=True)
        written = 0
        with BufferedWriter(member, BUFFER_BYTES) as lines:
            for row in rows:
                lines.write(f"{encode(row)}\n".encode())
                written += 1
        return Contents(columns=list(table.columns), rows=written)

    def add_file(self, content: store.Content) -> None:
        """As it is, since weights hardly compress."""
        with self._archive.open(zipfile.ZipInfo(_member_for(content.digest)), "w", force_zip64=True) as member:
            for chunk in store.chunks(content):
                member.write(chunk)

    def finish(self, manifest: Manifest) -> None:
        self._archive.writestr(MANIFEST, manifest.model_dump_json(indent=1))


class _SavedFile(NamedTuple):
    digest: str
    size: int
    archive: zipfile.ZipFile

    def open(self) -> IO[bytes]:
        return self.archive.open(_member_for(self.digest))


class Reader:
    """Checks every byte of the tables against its checksum before any is used."""

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self.path = path
        try:
            self._archive = zipfile.ZipFile(file)
            text = self._archive.read(MANIFEST)
            if (version := Format.model_validate_json(text).format) > FORMAT:
                raise UserError(f"{path} {NEWER}: its format is {version}. Upgrade, then restore it.")
            self.manifest = Manifest.model_validate_json(text)
            for name in self.manifest.tables:
                with self._archive.open(f"{name}.jsonl") as member:
                    while member.read(BUFFER_BYTES):
                        pass
        except DAMAGE as error:
            raise self.damaged() from error

    def rows(self, table: Table) -> Iterator[Row]:
        return table.convert(self._arrays(table), {Kind.BYTES: b64decode})

    def fill_store(self) -> None:
        for digest, size in self.manifest.files.items():
            try:
                store.save(_SavedFile(digest, size, self._archive))
            except (store.ChangedError, *DAMAGE) as error:
                raise self.damaged() from error

    def damaged(self) -> UserError:
        return UserError(f"{self.path} is cut short, damaged, or not a backup of Allclose.")

    def _arrays(self, table: Table) -> Iterator[Row]:
        decode, width, read = json.JSONDecoder(parse_constant=NOT_FINITE.__getitem__).raw_decode, len(table.columns), 0
        member: Any = self._archive.open(f"{table.name}.jsonl")
        with BufferedReader(member, BUFFER_BYTES) as lines:
            for line in lines:
                row, _ = decode(line.decode())
                if len(row) != width:
                    raise self.damaged()
                read += 1
                yield row
        if read != self.manifest.tables[table.name].rows:
            raise self.damaged()


@contextmanager
def reading(path: Path) -> Iterator[Reader]:
    try:
        file = path.open("rb")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    with file:
        yield Reader(path, file)


@contextmanager
def writing(path: Path, overwrite: bool) -> Iterator[Writer]:
    """The file appears whole or not at all, and only its owner can read it."""
    try:
        _check_place(path, overwrite)
        with tempfile.TemporaryDirectory(prefix=".allclose-backup-", dir=path.parent) as folder:
            temporary = Path(folder, "partial")
            temporary.touch(mode=0o600)
            with temporary.open("wb") as file:
                with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                    yield Writer(archive)
                file.flush()
                os.fsync(file.fileno())
            _check_place(path, overwrite)
            temporary.replace(path)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from error


def _check_place(path: Path, overwrite: bool) -> None:
    if not os.path.lexists(path):
        return
    if not overwrite:
        raise UserError(f"{path} exists. Choose another name, or give --overwrite.")
    if not (path.is_file() and zipfile.is_zipfile(path)):
        raise UserError(f"{path} is not a backup, so it is not overwritten.")


def _member_for(digest: str) -> str:
    return f"store/{store.name_of(digest)}"


def _base64(content: bytes) -> str:
    return b64encode(content).decode()
