"""The files that a script's header or a bundle names. The runner keeps them beside its copies of the reproducers."""

import json
import zipfile
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from workers.protocol import ReproducerKind
from workers.shared.errors import InconclusiveError
from workers.shared.manifest import FILE_PREFIX, large_files
from workers.shared.scripts import Header, HeaderError, read_header


def stored_files(script: Path) -> dict[str, Path]:
    """Where the runner keeps each one, by the path at which the script looks for it."""
    header = _header(script) or Header()
    return {path: script.with_name(FILE_PREFIX + digest) for path, digest in header.files.items()}


@lru_cache(maxsize=10_000)  # a reproducer's path is named for its content
def files_of(reproducer: Path, kind: ReproducerKind) -> dict[Path, str]:
    """The digest of each, by where the runner keeps it."""
    files: dict[str, str] = {}
    if kind == ReproducerKind.SCRIPT:
        files = (_header(reproducer) or Header()).files
    elif kind == ReproducerKind.ONNX:
        with suppress(zipfile.BadZipFile):  # its own run tells of that, and spoils no other
            files = large_files(reproducer)
    return {reproducer.with_name(FILE_PREFIX + digest): digest for digest in files.values()}


def folder_variables(script: Path) -> dict[str, str]:
    """Asks the harness for a folder of the script's own, since strangers all write to `model.onnx`."""
    files = stored_files(script)
    if missing := [path for path, stored in files.items() if not stored.is_file()]:
        raise InconclusiveError(f"The tracker did not send the attached file {missing[0]}.")
    return {"ALLCLOSE_FILES": json.dumps(files, default=str)} if _header(script) else {}


def source_of(script: Path) -> str:
    """With its line ends as they are. `read_text` would find a header that the approval did not show as one."""
    return script.read_bytes().decode(errors="replace")


def _header(script: Path) -> Header | None:
    with suppress(HeaderError):  # installing its packages tells of that
        return read_header(source_of(script))
    return None
