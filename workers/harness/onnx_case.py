"""Reads an ONNX case, and judges a backend's outputs against the expected ones in it."""

from __future__ import annotations

import json
import tempfile
import zipfile
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Iterator

from .judging import DataSet, judge_data_sets
from .tensors import declared_outputs, mapped, read_value

MODEL = "model.onnx"
MANIFEST = "allclose.json"  # which file feeds which input, so that the harness need not parse the model
SETTINGS = "data.json"
REFERENCE = "reference/"  # the folder of another model that the case is compared with
REFERENCE_MODEL = REFERENCE + MODEL


class Case:
    """A model and its data sets. Each has a name, its inputs by name, and its expected outputs with their names."""

    def __init__(self, path: str | Path | IO[bytes]) -> None:
        """Takes a bundle, or the folder that was laid out from one. A bundle that names large files needs that."""
        self._folder = Path(path) if isinstance(path, (str, Path)) and Path(path).is_dir() else None
        self._members: dict[str, bytes] = {}
        if self._folder is None:
            with zipfile.ZipFile(path) as bundle:
                self._members = {name: bundle.read(name) for name in bundle.namelist()}
        manifest = json.loads(self._read(MANIFEST))
        if self._folder is None and manifest.get("files"):
            raise ValueError("the bundle came without its large files")

        def read(entries: list[dict[str, str]]) -> list[tuple[str, Any]]:
            return [(e["name"], read_value(memoryview(self._read(e["file"])), e["kind"])) for e in entries]

        self.data_sets = [(s["name"], dict(read(s["inputs"])), read(s["outputs"])) for s in manifest["data_sets"]]

    @property
    def model(self) -> bytes:
        """The whole file, without any external data."""
        return self._read(MODEL)

    @contextmanager
    def model_file(self) -> Iterator[Path]:
        """With its external data beside it, and with the reference model's folder if the case has one."""
        if self._folder:
            yield self._folder / MODEL
            return
        names = [
            name for name in self._members if not (name in (MANIFEST, SETTINGS) or name.startswith("test_data_set_"))
        ]
        if names == [MODEL]:  # a folder would add a third to the time of a small case
            with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
                file.write(self.model)
                file.flush()
                yield Path(file.name)
            return
        with tempfile.TemporaryDirectory() as folder:
            for name in names:
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_bytes(self._members[name])
            yield Path(folder, MODEL)

    def judge(
        self, results: list[list[Any]], rtol: float, atol: float, criteria: dict[str, Any] | None = None
    ) -> dict[str, Any]:
        """Takes the outputs of each data set, and gives the fields of the protocol's Result."""
        declared = dict(declared_outputs(mapped(self._folder / MODEL) if self._folder else self.model))
        data_sets = [DataSet(*data_set, actual) for data_set, actual in zip(self.data_sets, results)]
        return judge_data_sets(data_sets, rtol, atol, criteria, declared)

    def _read(self, name: str) -> bytes:
        return (self._folder / name).read_bytes() if self._folder else self._members[name]
