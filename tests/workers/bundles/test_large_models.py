import io
import json
import os
import tracemalloc
import zipfile

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from tests.workers.bundles.models import (
    TOKENS,
    embedding,
    laid_out,
    members,
    model_of,
    read,
    save,
    save_tokens,
    table,
)
from tests.workers.bundles.test_bundles import files_of
from tests.workers.support import floats, zipped
from workers.bundles import (
    MAX_BYTES,
    BundleError,
    check_finished,
    finish,
    large_files,
    pack_case,
    packing,
    read_graph,
    read_unfinished,
)
from workers.harness.onnx_case import MANIFEST, Case
from workers.protocol import Against

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:abc\nsize 90387606\n"


def outcome(case):
    with case.model_file() as model:
        session = onnxruntime.InferenceSession(model)
    fed = [{name: tensor.array() for name, tensor in inputs.items()} for _, inputs, _ in case.data_sets]
    return case.judge([session.run(None, inputs) for inputs in fed], 0, 0)["outcome"]


@pytest.mark.parametrize("location", [None, "weights/all.bin"])
def test_large_files_stay_out_of_the_bundle_byte_for_byte_from_any_source(tmp_path, location):
    folder = save(embedding(), tmp_path / "case/bert.onnx", location).parent
    save_tokens(folder / "data.npz", y=table()[TOKENS])
    bundle = pack_case(folder)
    [(name, file)] = bundle.files.items()
    assert (name, read(file)) == (location or "model.onnx", (folder / (location or "bert.onnx")).read_bytes())
    assert len(bundle.content) < 30_000 and large_files(bundle.content) == {name: file.digest}

    (tmp_path / "upload").write_bytes(zipped(files_of(folder, "bert/")))
    spooled = {name: folder / name for name in files_of(folder)}
    for source in (tmp_path / "upload", {"bert.zip": tmp_path / "upload"}, spooled, zipped(members(bundle))):
        assert pack_case(source) == bundle
    case = laid_out(bundle, tmp_path / "runner")
    assert onnx.load(case / "model.onnx").graph.initializer[0].raw_data == table().tobytes()
    assert outcome(Case(case)) == "pass"
    with pytest.raises(BundleError, match=f"it lacks {name}, which its allclose.json names"):
        pack_case(bundle.content)


def test_external_data_is_found_in_subgraphs_and_constants(tmp_path):
    model = model_of(
        """g (bool c, float[2] x) => (float[2] y) {
            k = Constant<value = float[2] {0, 0}>()
            b = If(c) <then_branch = t () => (float[2] a) <float[2] w = {0, 0}> { a = Add(x, w) },
                       else_branch = e () => (float[2] n) { n = Neg(x) }>
            y = Add(b, k) }"""
    )
    constant, weight = model.graph.node[0].attribute[0].t, model.graph.node[1].attribute[0].g.initializer[0]
    (tmp_path / "sub").mkdir()
    for tensor, location, offset, array in (
        (constant, "./k.npy", 0, floats(10, 20)),
        (weight, "sub/w", 4, floats(1, 2)),
    ):
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
        onnx.external_data_helper.set_external_data(tensor, location, offset, 8)
        (tmp_path / location).write_bytes(b"junk"[:offset] + tensor.raw_data)
        tensor.ClearField("raw_data")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    (tmp_path / "private").write_text("not part of the case")
    np.savez(tmp_path / "data.npz", c=True, x=floats(100, 200), y=floats(111, 222))
    bundle = pack_case(tmp_path)
    assert {name for name in members(bundle) if "test_data" not in name} == {"model.onnx", "k.npy", "sub/w", MANIFEST}
    assert members(bundle)["sub/w"].startswith(b"junk") and outcome(Case(io.BytesIO(bundle.content))) == "pass"


def test_links_may_lead_to_the_blobs_of_a_hugging_face_cache_and_nowhere_else(tmp_path):
    plain = save(embedding(8), tmp_path / "blobs/model.onnx", "model.onnx_data")
    expected = members(pack_case(plain))
    (snapshot := tmp_path / "snapshots/main/onnx").mkdir(parents=True)
    for number, name in enumerate(["model.onnx", "model.onnx_data"]):
        plain.with_name(name).rename(plain.with_name(f"blob{number}"))
        (snapshot / name).symlink_to(f"../../../blobs/blob{number}")
    (snapshot / "unused.onnx").symlink_to(tmp_path / "private")
    assert members(pack_case(snapshot / "model.onnx")) == members(pack_case(snapshot)) == expected

    plain.with_name("blob1").rename(tmp_path / "private")
    (snapshot / "model.onnx_data").unlink()
    (snapshot / "model.onnx_data").symlink_to(tmp_path / "private")
    for source in (snapshot, snapshot / "model.onnx"):
        with pytest.raises(BundleError, match=r"model\.onnx_data is a symbolic link that leaves the folder"):
            pack_case(source)


@pytest.mark.parametrize(
    ("location", "link", "target", "private"),
    [
        ("w.bin", "w.bin", ".env", ".env"),
        ("w.bin", "w.bin", ".git/config", ".git/config"),
        ("data/config", "data", ".git", ".git/config"),
        ("w.bin", "w.bin", "../.netrc", "../.netrc"),  # beside the model's own target
    ],
)
def test_no_link_leads_to_a_hidden_file(tmp_path, location, link, target, private):
    (tmp_path / "data").mkdir()
    model = save(embedding(8), tmp_path / "real.onnx", location)
    (clone := tmp_path / "clone").mkdir()
    (clone / ".git").mkdir()
    (clone / "model.onnx").symlink_to(model)
    (clone / link).symlink_to(target)
    (clone / private).write_bytes(b"made-up-secret" * 10_000)
    for read_it, source in ((pack_case, clone), (pack_case, clone / "model.onnx"), (read_graph, clone / "model.onnx")):
        with pytest.raises(BundleError, match="a symbolic link to a hidden file"):
            read_it(source)


def relocate(model, location):
    proto = onnx.load(model, load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = location
    model.write_bytes(proto.SerializeToString())


DAMAGE = {
    "w.bin is missing": lambda model, data: data.unlink(),
    "w.bin is cut short: it has 100 bytes, and table ends at 32,768": lambda model, data: os.truncate(data, 100),
    "w.bin is only a Git LFS pointer": lambda model, data: data.write_bytes(LFS),
    "bert.onnx is only a Git LFS pointer": lambda model, data: model.write_bytes(LFS),
    "bert.onnx is not an ONNX model, or is cut short": lambda model, data: os.truncate(model, 100),
    "w.bin lies outside the folder": lambda model, data: relocate(model, str(data)),
    "../case/w.bin lies outside the folder": lambda model, data: relocate(model, "../case/w.bin"),
    ".ssh/key is a hidden file": lambda model, data: relocate(model, "./.ssh/key"),
    "name is not UTF-8": lambda model, data: model.write_bytes(model.read_bytes().replace(b"mask", b"m\xffsk")),
    "too large for an ONNX file": lambda model, data: os.truncate(model, 3 * 2**30),
}


@pytest.mark.parametrize("reader", [pack_case, read_graph])
@pytest.mark.parametrize("problem", DAMAGE)
def test_what_is_wrong_with_a_model_s_files_is_named(tmp_path, problem, reader):
    model = save(embedding(8), tmp_path / "case/bert.onnx", "w.bin")
    DAMAGE[problem](model, model.with_name("w.bin"))
    with pytest.raises(BundleError, match=problem):
        reader(model)


def test_external_data_cannot_take_the_place_of_a_case_s_own_file(tmp_path):
    with pytest.raises(BundleError, match="has a name that a case needs"):
        pack_case(save(embedding(8), tmp_path / "bert.onnx", "reference/model.onnx"))


def test_a_case_past_the_limit_is_refused_by_its_sizes_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "_hashed", None)
    model = save(embedding(8), tmp_path / "bert.onnx", "w.bin")
    with zipfile.ZipFile(bomb := io.BytesIO(), "w") as archive:
        archive.write(model, "model.onnx")
        archive.getinfo("model.onnx").file_size = MAX_BYTES + 2**30
    with pytest.raises(BundleError, match=r"too large \(33 GiB"):
        pack_case(bomb.getvalue())
    os.truncate(tmp_path / "w.bin", MAX_BYTES * 3 // 4)
    with pytest.raises(BundleError, match=r"too large \(48 GiB; at most 32 GiB\)"):
        pack_case(model, reference=model)


def test_a_small_upload_cannot_unpack_to_a_large_case(tmp_path, monkeypatch):
    monkeypatch.setattr("workers.bundles.files.ALWAYS_UNPACKED", 0)
    model = {"model.onnx": model_of("g (float[n] x) => (float[n] y) { y = Neg(x) }").SerializeToString()}
    np.savez_compressed(tmp_path / "inputs.npz", x=np.zeros(10**6, np.float32))
    with_arrays = model | files_of(tmp_path)
    with zipfile.ZipFile(deflated := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("model.onnx", bytes(10**6))
    for bomb in (with_arrays, zipped(with_arrays), deflated.getvalue()):
        with pytest.raises(BundleError, match="too large when unpacked"):
            pack_case(bomb)


def test_a_zip_that_would_have_to_be_held_in_memory_is_refused():
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("model.onnx", embedding(1).SerializeToString())
    with pytest.raises(BundleError, match="compression"):
        pack_case(packed.getvalue())
    with pytest.raises(BundleError, match="too many files"):
        pack_case(zipped({f"{number:x>60000}": b"" for number in range(150)}))


def test_large_weights_and_tensors_are_never_held(tmp_path):
    """Protobuf's own memory is not traced, but it parses only what Python has read."""
    model = model_of("g (float[n, 1024] x) => (float[n, 1024] y) { y = Add(x, w) }", w=table())
    save(model, tmp_path / "model.onnx")
    np.savez(tmp_path / "inputs.npz", x=table())
    onnx.save_tensor(numpy_helper.from_array(2 * table(), "y"), tmp_path / "output_0.pb")
    tracemalloc.start()
    try:
        bundle = pack_case(tmp_path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(bundle.files) == 3 and peak < table().nbytes * 0.75
    assert members(bundle)["test_data_set_0/input_0.pb"] == numpy_helper.from_array(table(), "x").SerializeToString()
    assert members(bundle)["test_data_set_0/output_0.pb"] == (tmp_path / "output_0.pb").read_bytes()


def test_a_graph_points_at_the_weights_in_its_own_file(tmp_path):
    model = embedding(8)
    model.graph.initializer[0].data_location = onnx.TensorProto.DEFAULT  # as onnx.load leaves it
    typed = [onnx.helper.make_tensor(f"t{kind}", kind, [2000], range(2000)) for kind in (1, 7, 11)]
    model.graph.initializer.extend(typed)
    graph = read_graph(save(model, tmp_path / "bert.onnx"))
    assert [bool(tensor.external_data) for tensor in graph.graph.initializer] == [True, True, False, True]
    for found, saved in zip(graph.graph.initializer, model.graph.initializer, strict=True):
        np.testing.assert_array_equal(numpy_helper.to_array(found, str(tmp_path)), numpy_helper.to_array(saved))


def test_weights_in_attributes_and_in_integer_fields_are_left_out_too(tmp_path):
    model = embedding()
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("thresholds", [0.5] * 5000))
    model.graph.initializer.append(onnx.helper.make_tensor("half", onnx.TensorProto.FLOAT16, [5000], [0.5] * 5000))
    assert pack_case(save(model, tmp_path / "trees.onnx")).model.ByteSize() < 1000
    assert read_graph(tmp_path / "trees.onnx").graph.node == model.graph.node


class TestFinishing:
    @pytest.fixture
    def unfinished(self, tmp_path):
        model = save(embedding(8, np.float16), tmp_path / "half/model.onnx", "w.bin")
        original = save(embedding(), tmp_path / "full/model.onnx", "w.bin")
        against = Against(kind="model", name="full.onnx")
        return pack_case(model, [save_tokens(tmp_path / "inputs.npz")], against=against, reference=original)

    def check(self, unfinished, result):
        stored = {file.digest: file for file in unfinished.files.values()}
        return check_finished(result, unfinished.content, lambda digest: stored[digest].open())

    def result(self, unfinished, tmp_path):
        folder = laid_out(unfinished, tmp_path / "runner")
        [inputs] = read_unfinished(folder).data_sets
        [y] = onnxruntime.InferenceSession(folder / "reference/model.onnx").run(None, inputs)
        finish(folder, [{"y": y}], tmp_path / "result", tolerances={"atol": 0.5})
        return files_in(tmp_path / "result")

    def test_a_runner_sends_back_only_what_the_case_lacks(self, unfinished, tmp_path):
        sent = self.result(unfinished, tmp_path)
        assert not unfinished.finished and set(sent) == {"data.json", "test_data_set_0/output_0.pb"}
        whole = self.check(unfinished, tmp_path / "result")
        assert (whole.finished, whole.atol, whole.against) == (True, 0.5, unfinished.against)
        assert whole.files == unfinished.files and list(whole.files) == ["reference/w.bin"]
        assert outcome(Case(laid_out(whole, tmp_path / "later"))) == "pass"
        assert pack_case(zipped(members(whole))) == whole
        swapped = dict.fromkeys(["model.onnx", "w.bin", "test_data_set_0/input_0.pb", "reference/model.onnx"], b"other")
        assert self.check(unfinished, zipped(sent | swapped)) == whole

    def test_a_result_that_does_not_finish_the_case_is_refused(self, unfinished, tmp_path):
        sent = self.result(unfinished, tmp_path)
        foreign = json.dumps({"files": {"reference/w.bin": {"digest": "0" * 64, "size": 1}}})
        results = {
            "names a large file, reference/w.bin, that the case does not have": sent | {MANIFEST: foreign},
            "one expected output for each": sent | {"test_data_set_0/output_1.pb": sent["test_data_set_0/output_0.pb"]},
            "does not have one expected output": {"data.json": "{}"},
            "not an ONNX tensor": sent | {"test_data_set_0/output_0.pb": b"text"},
        }
        for problem, result in results.items():
            with pytest.raises(BundleError, match=problem):
                self.check(unfinished, zipped(result))


def files_in(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_another_reference_is_another_bundle_and_replaces_the_outputs(tmp_path):
    save(embedding(8), tmp_path / "model.onnx")
    save_tokens(tmp_path / "data.npz", y=table(8)[TOKENS])
    references = [Against(), Against(kind="unoptimized"), *(Against(kind="revision", name=name) for name in "ab")]
    bundles = [pack_case(tmp_path, against=against) for against in references]
    assert len({bundle.content for bundle in bundles}) == 4
    assert [(each.against, each.finished, each.has_inputs) for each in bundles] == [
        (a, False, True) for a in references
    ]
    assert [pack_case(bundle.content) for bundle in bundles] == bundles
    with pytest.raises(BundleError, match="expected outputs for inputs of its own"):
        pack_case(tmp_path, shapes={"tokens": [4]})
