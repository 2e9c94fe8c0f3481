"""Packing a 3 GB model with external data, and a 1.9 GB one in a single file, against only hashing their bytes.

Run as `python -m benchmarks.packing`. It needs 3 GB of temporary space, and exits 1 if packing takes over 250 MB.
"""

import hashlib
import multiprocessing
import os
import resource
import sys
import time
import zipfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
from onnx import helper

from workers.bundles import Source, pack_case
from workers.harness.tensors import field_header

SIDE = 4096
LAYER_BYTES = 4 * SIDE**2
TARGET_MEGABYTES = 250


def write_model(path: Path, gigabytes: float, external: bool) -> None:
    """A chain of MatMuls. Its weights are holes in the file, so that it is quick to make."""
    layers = round(gigabytes * 1e9 / LAYER_BYTES)
    nodes = [helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"x{n + 1}"]) for n in range(layers)]
    first, last = ([helper.make_tensor_value_info(f"x{n}", onnx.TensorProto.FLOAT, [1, SIDE])] for n in (0, layers))
    model = helper.make_model(helper.make_graph(nodes, "chain", first, last))
    with path.open("wb") as file:
        file.write(model.SerializeToString())
        for n in range(layers):  # protobuf merges a repeated graph field, so each weight can come in one of its own
            tensor = onnx.TensorProto(name=f"w{n}", dims=[SIDE, SIDE], data_type=onnx.TensorProto.FLOAT)
            if external:
                tensor.data_location = onnx.TensorProto.EXTERNAL
                for key, value in (("location", "weights"), ("offset", n * LAYER_BYTES), ("length", LAYER_BYTES)):
                    tensor.external_data.add(key=key, value=str(value))
            hole = 0 if external else LAYER_BYTES
            head = tensor.SerializeToString() + (field_header(tensor.RAW_DATA_FIELD_NUMBER, hole) if hole else b"")
            for number in (onnx.GraphProto.INITIALIZER_FIELD_NUMBER, onnx.ModelProto.GRAPH_FIELD_NUMBER):
                head = field_header(number, len(head) + hole) + head
            file.write(head)
            file.truncate(file.seek(hole, os.SEEK_CUR))
    if external:
        with path.with_name("weights").open("wb") as file:
            file.truncate(layers * LAYER_BYTES)


def pack(source: Source) -> tuple[float, float]:
    """Processor seconds, and the peak megabytes of the whole process."""
    start = time.process_time()
    pack_case(source)
    return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def hashing_seconds(paths: list[Path]) -> float:
    start = time.process_time()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, "sha256")
    return time.process_time() - start


def main() -> int:
    peaks = []
    for label, gigabytes, external in (("3 GB, external data", 3, True), ("1.9 GB, one file", 1.9, False)):
        with TemporaryDirectory() as scratch:
            model, zipped = Path(scratch, "case/model.onnx"), Path(scratch, "case.zip")
            model.parent.mkdir()
            write_model(model, gigabytes, external)
            paths = list(model.parent.iterdir())
            with zipfile.ZipFile(zipped, "w") as archive:
                for path in paths:
                    archive.write(path, path.name)
            baseline, uploads = min(hashing_seconds(paths), hashing_seconds(paths)), {path.name: path for path in paths}
            sources: dict[str, Source] = {"folder": model.parent, "model": model, "zip": zipped, "uploads": uploads}
            for name, source in sources.items():
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                    seconds, megabytes = fresh.submit(pack, source).result()
                print(f"{label}, {name}: {seconds:.1f} s, {seconds / baseline:.2f} times the hash, {megabytes:.0f} MB")
                peaks.append(megabytes)
    return int(max(peaks) > TARGET_MEGABYTES)


if __name__ == "__main__":
    sys.exit(main())
