import shutil

import pytest

from tests.investigations.experiments.models import BACKEND, argmax_case
from tests.support import GOOD, Repository

FAULTY, MENDED = ({"planted.py": BACKEND.replace("faulty=True", f"faulty={each}")} for each in (True, False))


@pytest.mark.slow
def test_a_case_is_followed_to_another_runtime_and_tracked_there(allclose, repository, tmp_path):
    repository.commit(GOOD)
    other = Repository(tmp_path / "other")
    other.commit(GOOD, MENDED)
    broken = other.commit(GOOD, FAULTY)
    allclose("project", "add", "kernels", "--git", repository.path, "--build", "false")  # so that it runs nothing
    allclose("runtime", "add", "kernels", "acme", "--git", other.path, "--backend", "planted")
    allclose("case", "add", "kernels", "--issue", 7, "--onnx", argmax_case(tmp_path / "argmax", [[2, 2], [3, 10]]))
    assert f"acme at {broken[:10]}: 1 mismatch" in allclose("verify", "kernels")
    assert "tracked as acme #1" in allclose("runtime", "track", "kernels", 7, "argmax", "acme")
    assert f"broke at {broken[:10]}" in allclose("runtime", "show", "kernels", 7)

    shutil.rmtree(other.path)
    assert "The runtime acme was left unfinished" in allclose("verify", "kernels")
