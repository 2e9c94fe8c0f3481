"""Keeps a small database of this version, for every later one to open: `python -m tests.ops.make_fixture`.

Run it for each release. A released version's fixture is never made again.
"""

import gzip
import json
import os
import platform
import shutil
import socket
import sqlite3
import sys
import tempfile
import tomllib
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

ROOT = Path(__file__).parents[2]
FIXTURES = Path(__file__).with_name("fixtures")
LOCATION = "file:///fixture/kernels"  # git is told where it really is


def make(work, target):
    from tests.ops.history import live_through
    from tests.ops.survey import survey
    from tracker.ops.backup import back_up

    token = live_through(work, LOCATION)
    expected = {"token": token, "survey": survey(token)}
    manifest = back_up(work / "backup.zip")
    with closing(sqlite3.connect(work / "home/allclose.sqlite3")) as database:
        database.execute("VACUUM INTO ?", [str(work / "copy.sqlite3")])
    content = (work / "copy.sqlite3").read_bytes()
    for local in (work, ROOT, sys.prefix, sys.base_prefix, f'"{socket.gethostname()}"', "127.0.0.1"):
        assert str(local).encode() not in content, f"The database names {local}."
    target.mkdir(parents=True, exist_ok=True)
    (target / "allclose.sqlite3.gz").write_bytes(gzip.compress(content, mtime=0))
    shutil.make_archive(target / "store", "zip", work / "home/store")
    (target / "backup.zip.gz").write_bytes(gzip.compress((work / "backup.zip").read_bytes(), mtime=0))
    (target / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")
    empty = [name for name, table in manifest.tables.items() if not table.rows]
    print(f"Wrote {manifest.rows} rows to {target.relative_to(ROOT)}. Empty: {', '.join(empty)}.")


def main():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    with tempfile.TemporaryDirectory() as folder:
        for name in [name for name in os.environ if name.startswith(("ALLCLOSE_", "DATABASE_URL", "REDIS_URL"))]:
            del os.environ[name]
        os.environ.update(
            ALLCLOSE_HOME=f"{folder}/home",
            ALLCLOSE_SECRET_KEY="a key that the fixture's backup leaves out",
            LOGNAME="maintainer",
            ORT_DISABLE_TELEMETRY="1",
            GIT_CONFIG_COUNT="1",
            GIT_CONFIG_KEY_0=f"url.{folder}/kernels.insteadOf",
            GIT_CONFIG_VALUE_0=LOCATION,
        )
        from tracker.ops.startup import open_database

        open_database()
        with (
            patch("workers.machine.hardware.platform", wraps=platform) as seen,
            patch("tracker.server.serving.socket") as named,
        ):
            seen.node.return_value = named.gethostname.return_value = "laptop"
            seen.release.return_value = "6"
            make(Path(folder), FIXTURES / version)


if __name__ == "__main__":
    main()
