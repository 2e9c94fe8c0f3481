"""Every released version's database and backup still open. If this fails, add a migration; do not remake them."""

import gzip
import json
import shutil
import subprocess
import sys
import tomllib

import pytest
from packaging.version import Version

from tests.ops.make_fixture import FIXTURES, ROOT

VERSIONS = sorted((folder.name for folder in FIXTURES.iterdir()), key=Version)


def narrowed(found, expected):
    """Without the keys that later versions add."""
    if isinstance(found, dict) and isinstance(expected, dict):
        return {key: narrowed(found[key], expected[key]) for key in expected if key in found}
    if isinstance(found, list) and isinstance(expected, list) and len(found) == len(expected):
        return list(map(narrowed, found, expected))
    return found


def test_this_version_has_a_fixture():
    assert tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"] in VERSIONS


@pytest.mark.parametrize(
    "version", [VERSIONS[0], *(pytest.param(each, marks=pytest.mark.slow) for each in VERSIONS[1:])]
)
@pytest.mark.parametrize("form", ["database", pytest.param("backup", marks=pytest.mark.slow)])
@pytest.mark.first_start
def test_a_fixture_opens_with_all_that_it_held(allclose, version, form, tmp_path):
    folder = FIXTURES / version
    if form == "backup":
        [backup] = folder.glob("backup.zip*")  # one that holds large files is compressed
        content = backup.read_bytes()
        (tmp_path / "backup.zip").write_bytes(gzip.decompress(content) if backup.suffix == ".gz" else content)
        allclose("restore", tmp_path / "backup.zip")
    else:
        allclose.home.mkdir()
        (allclose.home / "allclose.sqlite3").write_bytes(gzip.decompress((folder / "allclose.sqlite3.gz").read_bytes()))
        if (folder / "store.zip").exists():
            shutil.unpack_archive(folder / "store.zip", allclose.home / "store")
    expected = json.loads((folder / "expected.json").read_text())
    command = [sys.executable, "-m", "tests.ops.survey", expected["token"]]
    found = json.loads(subprocess.check_output(command, env=allclose.variables, cwd=ROOT))
    assert narrowed(found, expected["survey"]) == expected["survey"]
