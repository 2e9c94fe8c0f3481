"""Small models with the features of large ones."""

import hashlib
import io
import zipfile

import numpy as np
import onnx
from onnx import helper, numpy_helper

from workers.bundles import lay_out
from workers.shared.manifest import FILE_PREFIX

ROWS = 2400  # of 1,024 floats, which is more than a bundle holds
TOKENS = np.array([[3, 1, 2], [7, 0, 0]])


def model_of(text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def table(rows=ROWS, dtype=np.float32):
    return (np.arange(rows * 1024) % 2000).astype(dtype).reshape(rows, 1024)


def embedding(rows=ROWS, dtype=np.float32):
    kind = helper.tensor_dtype_to_string(helper.np_dtype_to_tensor_dtype(np.dtype(dtype))).split(".")[1].lower()
    signature = (
        f"(int64[batch, tokens] input_ids, int64[batch, tokens] attention_mask) => ({kind}[batch, tokens, 1024] y)"
    )
    return model_of(f"g {signature} {{ y = Gather(table, input_ids) }}", table=table(rows, dtype))


def save(model, path, location=None):
    """With a `location`, all its weights are external data."""
    (path.parent / (location or path.name)).parent.mkdir(parents=True, exist_ok=True)
    external = {"location": location, "size_threshold": 0, "convert_attribute": True} if location else {}
    onnx.save(model, path, save_as_external_data=bool(location), **external)
    return path


def save_tokens(path, **changes):
    arrays = {"input_ids": TOKENS, "attention_mask": np.sign(TOKENS)} | changes
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})
    return path


def read(file):
    with file.open() as stream:
        return stream.read()


def members(bundle):
    """All of them, the large ones too."""
    archive = zipfile.ZipFile(io.BytesIO(bundle.content))
    large = {name: read(file) for name, file in bundle.files.items()}
    assert all(hashlib.sha256(large[name]).hexdigest() == file.digest for name, file in bundle.files.items())
    return {name: archive.read(name) for name in archive.namelist()} | large


def laid_out(bundle, folder):
    """As on a runner, which has fetched the bundle and its files."""
    folder.mkdir()
    (folder / "bundle.zip").write_bytes(bundle.content)
    for file in bundle.files.values():
        (folder / (FILE_PREFIX + file.digest)).write_bytes(read(file))
    lay_out(folder / "bundle.zip", folder / "case")
    return folder / "case"
