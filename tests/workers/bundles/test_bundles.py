import io
import os
import shutil
import zipfile

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.workers.support import floats, write_case, zipped
from workers.bundles import MAX_BYTES, BundleError, pack_case


@pytest.fixture
def case(tmp_path):
    weights = {"w": np.full(300, 5, np.float32)}
    return write_case(tmp_path / "case", "Sub", [floats(1)], [np.full(300, 4, np.float32)], initializers=weights)


def files_of(folder, prefix=""):
    return {f"{prefix}{path.relative_to(folder)}": path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def move_weights_out(case, location="weights.bin"):
    model = onnx.load(case / "model.onnx")
    onnx.save(model, case / "model.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    model.graph.initializer[0].external_data[0].value = location
    (case / "model.onnx").write_bytes(model.SerializeToString())
    shutil.copy(case / "weights.bin", case.parent)


def test_the_same_case_gives_the_same_bytes_from_anywhere(case, tmp_path):
    (case / "data.json").write_text('{"rtol": 0.01, "url": "ignored"}')
    bundle = pack_case(case)
    assert (bundle.rtol, bundle.atol, bundle.operators) == (0.01, None, ["Sub"])
    zipfile.ZipFile(io.BytesIO(bundle.content)).extractall(tmp_path / "downloaded")
    assert pack_case(tmp_path / "downloaded") == bundle
    assert pack_case(zipped(files_of(case, "some/folder/"))) == bundle


def test_tensors_in_typed_fields_pack_like_raw_ones(case):
    raw = pack_case(case)
    onnx.save_tensor(
        onnx.helper.make_tensor("", onnx.TensorProto.FLOAT, [1], [1.0]), case / "test_data_set_0/input_0.pb"
    )
    assert pack_case(case) == raw


def test_named_inputs_are_fed_by_name(bench, tmp_path):
    case = write_case(tmp_path / "case", "Sub", [floats(0), floats(0)], [floats(4)])
    for index, (name, value) in enumerate([("x1", 1), ("x0", 5)]):
        onnx.save_tensor(numpy_helper.from_array(floats(value), name), case / f"test_data_set_0/input_{index}.pb")
    assert bench.run(bench.job("onnx", pack_case(case).content))[0].outcome == "pass"


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-3])


DAMAGE = {
    "no such folder": shutil.rmtree,
    "no model.onnx": lambda case: (case / "model.onnx").unlink(),
    "not an ONNX model": lambda case: cut_short(case / "model.onnx"),
    "not a whole ONNX model": lambda case: (case / "model.onnx").write_bytes(b""),
    "not an ONNX tensor": lambda case: cut_short(case / "test_data_set_0/output_0.pb"),
    "not a whole ONNX tensor": lambda case: (case / "test_data_set_0/input_0.pb").write_bytes(b""),
    "no test_data_set_0": lambda case: (case / "test_data_set_0").rename(case / "data"),
    "takes 1 inputs, but test_data_set_0 has 0": lambda case: (case / "test_data_set_0/input_0.pb").unlink(),
    "no input_1.pb": lambda case: (case / "test_data_set_0/input_2.pb").touch(),
    "outside the folder": lambda case: move_weights_out(case, "../weights.bin"),
    "too large": lambda case: os.truncate(case / "model.onnx", MAX_BYTES + 1),
    "not a JSON object": lambda case: (case / "data.json").write_text("[1]"),
    "not as Allclose wrote it": lambda case: (case / "allclose.json").write_text(r'{"against": {"name": "\u0000"}}'),
    "zero or more": lambda case: (case / "data.json").write_text('{"atol": NaN}'),
}


@pytest.mark.parametrize("problem", DAMAGE)
def test_a_bad_folder_gets_one_clear_line(case, problem):
    DAMAGE[problem](case)
    with pytest.raises(BundleError, match=problem) as caught:
        pack_case(case)
    assert "\n" not in str(caught.value) and str(case) in str(caught.value)


def test_a_bad_archive_is_refused(case):
    link = zipfile.ZipInfo("link")
    link.external_attr = 0o120777 << 16
    good = files_of(case)
    archives = {
        "not a zip file": b"PK and no more",
        "not an ONNX model": b"text",
        "lies outside": zipped(good | {"../stray": b""}),
        "symbolic link": zipped(good | {link: b"model.onnx"}),
        "several folders": zipped(good | files_of(case, "other/")),
        "cannot be read": zipped(good).replace(b"Sub", b"Add"),
    }
    for problem, archive in archives.items():
        with pytest.raises(BundleError, match=problem):
            pack_case(archive)
