import json
import shutil

import pytest

from tests.investigations.experiments.models import BACKEND, argmax_case
from tests.support import GOOD, Repository

FAULTY, MENDED = ({"planted.py": BACKEND.replace("faulty=True", f"faulty={each}")} for each in (True, False))


@pytest.mark.slow
def test_a_case_is_followed_to_another_runtime_and_closes_only_there(allclose, repository, tmp_path):
    repository.commit(GOOD, FAULTY)
    other = Repository(tmp_path / "other")
    other.commit(GOOD, MENDED)
    broken = other.commit(GOOD, FAULTY)
    allclose("project", "add", "kernels", "--git", repository.path, "--backend", "planted")
    assert "Give --pypi" in allclose.refuses("runtime", "add", "kernels", "acme", "--device", "gpu")
    allclose("runtime", "add", "kernels", "acme", "--git", other.path, "--backend", "planted")
    allclose("project", "set", "acme", "--flake-seconds", 0)
    allclose("case", "add", "kernels", "--issue", 7, "--onnx", argmax_case(tmp_path / "argmax", [[2, 2], [3, 10]]))
    assert f"acme at {broken[:10]}: 1 mismatch" in allclose("verify", "kernels")
    assert f"broke at {broken[:10]}" in allclose("runtime", "show", "kernels", 7)

    assert "tracked as acme #1" in allclose("runtime", "track", "kernels", 7, "argmax", "acme")
    fix = other.commit(GOOD, MENDED)
    assert f"closed as fixed, broken by {broken[:10]}, fixed by {fix[:10]}" in allclose("verify", "acme")
    assert "#7 argmax: open" in allclose("verify", "kernels")
    [case] = json.loads(allclose("runtime", "show", "kernels", 7, "--json"))["cases"]
    own, there = case["runtimes"]
    assert (own["newest"]["outcome"], there["issue"]) == ("mismatch", 1)
    assert [each["outcome"] for each in there["history"]] == ["pass", "mismatch", "pass"]

    shutil.rmtree(other.path)
    assert "The runtime acme was left unfinished" in allclose("verify", "kernels")
