"""A reference that the runtime under test makes, with a real runner."""

import pytest

from tests.support import reasons
from tests.workers.experiments.test_references import SCALING_BACKEND, unary
from tracker.issues import reproducers
from tracker.issues.cases import CaseOptions, add_cases
from tracker.issues.model_setup import setup_from_paths
from tracker.issues.projects import update_environment

RIGHT, ALL_WRONG = 'inputs["x"]', 'inputs["x"] * 2'
OPTIMISER_WRONG = 'inputs["x"] * (2 if optimized else 1)'
PLUGIN = {
    "scaling-1.dist-info/entry_points.txt": "[allclose.backends]\nscaling = scaling:Runtime",
    "scaling-1.dist-info/METADATA": "Name: scaling",
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("history", "blockers"),
    [((RIGHT, ALL_WRONG), ["own_reference"]), ((OPTIMISER_WRONG, RIGHT), [])],
    ids=["bug", "fix"],
)
def test_a_bug_that_the_reference_shares_is_no_fix(repository, track, tmp_path, history, blockers):
    (model := tmp_path / "identity.onnx").write_bytes(unary("Identity", shape=(4,)).SerializeToString())
    for answer in history:
        repository.commit(files=PLUGIN | {"scaling.py": SCALING_BACKEND.replace("ANSWER", answer)})
    tracked = track()
    update_environment(tracked.project.environments.get(), backend="scaling")
    new = reproducers.from_onnx(model, setup=setup_from_paths(tracked.project, "unoptimized", None, None))
    add_cases(tracked.project, 1, {"model": new}, CaseOptions(), "tests")
    issue = tracked.verify()
    assert (reasons(issue), issue.is_open) == (blockers, bool(blockers))
    assert all("its reference changed along with it" in blocker.text for blocker in issue.blockers.all())
