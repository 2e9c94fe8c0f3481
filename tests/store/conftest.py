import pytest

from tests.ops.conftest import installation, postgres
from tracker.models import Environment, Project

__all__ = ["installation", "postgres"]


@pytest.fixture(autouse=True)
def own_store(settings, tmp_path):
    settings.STORE = str(tmp_path / "store")
    settings.STORAGES = settings.STORAGES | {
        "default": settings.STORAGES["default"] | {"OPTIONS": {"location": settings.STORE}}
    }


@pytest.fixture
def project(db):
    made = Project.objects.create(name="models", kind=Project.Kind.PYPI, location="onnxruntime")
    Environment.objects.create(project=made, name="local")
    return made
