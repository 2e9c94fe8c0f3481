"""Finds an environment's Python."""

import os
import shlex
import shutil
import sys
import uuid
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from subprocess import DEVNULL, SubprocessError, check_output

from workers.cache import key
from workers.errors import InconclusiveError
from workers.variables import inherited_variables

QUESTION = "import sys; assert sys.version_info >= (3, 8); print(sys.executable); print(sys.version.split()[0])"


@dataclass(frozen=True)
class Interpreter:
    path: Path
    version: str

    def search_path(self, shims: Path) -> list[str]:
        """Folders for the front of PATH, so that `python` and `python3` are this one, whatever its file is called."""
        names = ("python", "python3")
        if all(os.path.realpath(self.path.with_name(name)) == os.path.realpath(self.path) for name in names):
            return [str(self.path.parent)]
        folder = shims / key(str(self.path))
        folder.mkdir(parents=True, exist_ok=True)
        for shim in (folder / name for name in names if not (folder / name).exists()):
            draft = folder / uuid.uuid4().hex
            draft.write_text(f'#!/bin/sh\nexec {shlex.quote(str(self.path))} "$@"\n')
            draft.chmod(0o755)
            draft.replace(shim)
        return [str(folder), str(self.path.parent)]


def find_interpreter(name: str) -> Interpreter:
    if not name:
        return Interpreter(Path(sys.executable), sys.version.split()[0])
    found = shutil.which(Path(name).expanduser())
    if found is None:
        raise InconclusiveError(f"The runner has no interpreter {name}.")
    return _ask(Path(found).absolute(), Path(found).stat().st_mtime_ns)


@lru_cache
def _ask(program: Path, _changed: int) -> Interpreter:
    try:
        answer = check_output(
            [program, "-E", "-c", QUESTION], stdin=DEVNULL, stderr=DEVNULL, env=inherited_variables(), timeout=30
        )
        *_, executable, version = os.fsdecode(answer).splitlines()
    except (OSError, SubprocessError, ValueError):
        raise InconclusiveError(f"{program} does not start as Python 3.8 or newer.") from None
    # A pyenv shim picks its Python by folder, so it is resolved here; any other wrapper may set up what Python needs.
    return Interpreter(Path(executable) if program.parent.name == "shims" else program, version)
