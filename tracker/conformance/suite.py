import shutil
from collections.abc import Iterable
from difflib import get_close_matches
from functools import cached_property
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock
from packaging.version import InvalidVersion, Version

from tracker.conformance.names import candidate
from tracker.conformance.releases import write_cases
from tracker.errors import UserError


class Suite:
    """The conformance tests of one onnx release ("" for the installed one), written to the cache on first use."""

    def __init__(self, onnx_version: str, cache: Path) -> None:
        try:
            self.version = Version(onnx_version or metadata.version("onnx"))
        except InvalidVersion:
            raise UserError(f"{onnx_version!r} is not an onnx release number, such as 1.14.1.") from None
        self._cache = cache.absolute()

    def names(self) -> set[str]:
        return set(self._folders)

    def find(self, test_name: str, is_about_onnx: bool = True) -> str | None:
        """The test that a name stands for, never a near match."""
        name = candidate(test_name, is_about_onnx)
        return name if name and name in self._folders else None

    def find_reported(self, test_names: Iterable[str | None], report: str) -> dict[str | None, str]:
        """The same for those of a report's names that stand for one. Its text settles a bare name."""
        is_about_onnx = "onnx" in report.lower()
        return {each: name for each in test_names if each and (name := self.find(each, is_about_onnx))}

    def folder(self, name: str) -> Path:
        """The test in ONNX's test-data layout, with its own tolerances in data.json. It is not to be written."""
        if found := self.find(name):
            return self._folders[found]
        close = get_close_matches(candidate(name) or name, self._folders)
        hint = f" Did you mean {' or '.join(close)}?" if close else ""
        raise UserError(f"onnx {self.version} has no conformance test named {name!r}.{hint}")

    @cached_property
    def _folders(self) -> dict[str, Path]:
        root = self._cache / f"onnx-{self.version}"
        try:
            if not root.is_dir():
                self._fill(root)
            return {folder.name: folder for folder in root.iterdir()}
        except OSError as error:
            raise UserError(f"Cannot keep ONNX's conformance tests in {self._cache}: {error.strerror}.") from error

    def _fill(self, root: Path) -> None:
        """The folder appears by a rename, so it is whole or absent whenever this is interrupted."""
        self._cache.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{root}.lock"):
            if root.is_dir():
                return
            prefix = f"{root.name}.partial-"
            for leftover in self._cache.glob(f"{prefix}*"):
                shutil.rmtree(leftover, ignore_errors=True)
            with TemporaryDirectory(prefix=prefix, dir=self._cache) as scratch:
                write_cases(self.version, Path(scratch)).rename(root)
