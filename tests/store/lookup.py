"""A case of any size that is quick to run: it looks up rows in a table."""

import hashlib

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH = 250


def write_lookup(folder, megabytes=20, external=True):
    """Gives the digest of the file that holds the table."""
    (folder / "test_data_set_0").mkdir(parents=True)
    rng, rows, wanted = np.random.default_rng(0), 1000 * megabytes, np.array([0, 500 * megabytes, -1])
    with (data := folder / "table.bin").open("wb") as file:
        for _ in range(megabytes):
            file.write(rng.random((1000, WIDTH), dtype=np.float32))
    expected = np.memmap(data, np.float32, "r", shape=(rows, WIDTH))[wanted]
    for name, array in {"input_0": wanted, "output_0": expected}.items():
        onnx.save_tensor(numpy_helper.from_array(array), folder / f"test_data_set_0/{name}.pb")
    graph = helper.make_graph(
        [helper.make_node("Gather", ["table", "rows"], ["y"])],
        "lookup",
        [helper.make_tensor_value_info("rows", TensorProto.INT64, [None])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [None, WIDTH])],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    table = model.graph.initializer.add(name="table", data_type=TensorProto.FLOAT, dims=[rows, WIDTH])
    if external:
        table.data_location = TensorProto.EXTERNAL
        table.external_data.add(key="location", value=data.name)
    else:
        table.raw_data = data.read_bytes()
        data.unlink()
    onnx.save(model, folder / "model.onnx")
    with (data if external else folder / "model.onnx").open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
