import pytest

from tests.api.world import Caller
from tests.web.world import Visitor, World, filled_in
from tracker.issues import people
from tracker.issues.projects import new_environment
from tracker.models import Project


@pytest.mark.parametrize(
    ("kind", "location", "backend"),
    [
        ("pypi", "openvino", "openvino"),
        ("pypi", "apache-tvm", "tvm"),
        ("pypi", "onnxruntime-openvino", "onnxruntime"),
        ("pypi", "numpy", "onnxruntime"),
        ("git", "tvm", "onnxruntime"),
    ],
)
def test_a_package_runs_models_on_its_own_backend_unless_told_otherwise(kind, location, backend):
    project = Project(name="tvm", kind=kind, location=location)
    assert (new_environment(project).backend, new_environment(project, backend="mine").backend) == (backend, "mine")


def test_so_does_a_further_environment(db):
    World()
    Project.objects.update(location="openvino")
    maintainer, settings = Visitor("maintainer"), "/settings/projects/kernels/"
    assert filled_in(maintainer.read(settings), f"{settings}environments/")["backend"] == "openvino"
    api = Caller(people.add_api_token(maintainer.person, "tests")[1])
    assert api("POST", "projects/kernels/environments", {"name": "gpu"})["backend"] == "openvino"
