import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.investigations.experiments.models import make_model
from tests.support import GOOD, reasons
from tests.web.world import Visitor
from tests.workers.support import zipped
from tracker.base.errors import UserError
from tracker.issues.actions import open_issue
from tracker.issues.cases import approve
from tracker.issues.reproducers import from_onnx
from tracker.models import AdhocRun
from tracker.review.issue import review_issue
from tracker.security.redaction import without_quotes
from tracker.web.tags import link
from workers.bundles.files import source_files
from workers.experiments.lab import Lab

FLOAT = onnx.TensorProto.FLOAT


def unary(operator, shape=("batch", 4)):
    return make_model([helper.make_node(operator, ["x"], ["y"])], {"x": (FLOAT, shape)}, {"y": (FLOAT, shape)})


def tensors(content):
    files = source_files(content)
    names = ("test_data_set_0/input_0.pb", "test_data_set_0/output_0.pb")
    return [numpy_helper.to_array(onnx.TensorProto.FromString(files.read(name))) for name in names]


@pytest.fixture
def tracked(repository, track):
    repository.commit(GOOD)
    return track()


def upload(tracked, model, tmp_path):
    """As a triager, to the page."""
    onnx.save(model, tmp_path / "bare.onnx")
    issue = open_issue(tracked.project, 1, "A model", "tests")
    with (tmp_path / "bare.onnx").open("rb") as file:
        Visitor("triager").does(link("case-add", issue), name="bare", file=file)
    return issue.cases.get()


@pytest.mark.slow
def test_a_runner_gives_an_approved_model_inputs_that_suit_it_and_the_same_each_time(tracked, tmp_path, monkeypatch):
    (tmp_path / "output_0.pb").write_text("of some other model")
    with monkeypatch.context() as server:
        server.setattr(Lab, "ask", None)
        case = upload(tracked, unary("Log"), tmp_path)
        assert reasons(tracked.verify()) == ["unapproved"] and not AdhocRun.objects.exists()
    approve(case, case.reproducer.blob_id, "tests")
    review_issue(case.issue_id)
    assert reasons(case.issue) == ["no_reference"]
    tracked.verify()
    case.refresh_from_db()
    content, origin = bytes(case.reproducer.blob.content), case.reproducer.origin
    x, y = tensors(content)
    assert x.shape == (3, 4) and np.isfinite(y).all() and np.array_equal(y, np.log(x))
    assert origin.endswith(f"onnx {onnx.__version__}, from random inputs with seed 0 and free dimensions of 3")
    assert (case.rtol, case.atol, case.reproducer.by_maintainer) == (1e-3, 3e-5, False)
    assert {run.outcome for run in tracked.runs()} == {"pass"}
    assert np.array_equal(x, np.random.default_rng(0).uniform(0.1, 1, (3, 4)).astype(np.float32))
    assert from_onnx(tmp_path / "bare.onnx").completed().content == content


@pytest.mark.slow
def test_a_model_that_the_reference_cannot_run_says_so_and_is_not_tried_again(tracked, tmp_path):
    case = upload(tracked, unary("Unheard"), tmp_path)
    approve(case, case.reproducer.blob_id, "tests")
    tracked.verify()
    AdhocRun.objects.update(finished_at="2020-01-01T00:00Z")
    text = tracked.verify().blockers.get().text
    assert f"of onnx {onnx.__version__} cannot run it" in text and without_quotes(text).endswith("be made.")
    assert (AdhocRun.objects.count(), tracked.runs().count()) == (1, 0)


@pytest.mark.parametrize("name", ["expected.npy", "output_0.pb", "test_data_set_0/output_1.pb"])
def test_expected_outputs_in_the_wrong_place_are_never_replaced(name):
    with pytest.raises(UserError, match="is not a usable ONNX case"):
        from_onnx(zipped({"model.onnx": unary("Neg").SerializeToString(), name: b""}))


REFUSED = {
    "other numbers on every backend": unary("RandomNormalLike"),
    "with a declared shape": unary("Neg", None),
    "more than 128 MiB": unary("Neg", [10**6, 10**6]),
}


@pytest.mark.parametrize("problem", REFUSED)
def test_a_model_that_can_have_no_reference_result_is_refused(problem):
    with pytest.raises(UserError, match=problem):
        from_onnx(REFUSED[problem].SerializeToString())
