"""Emptying a field clears its value, or is refused with the field's name."""

import pytest

from tests.support import GOOD
from tests.web.world import filled_in
from tracker.issues.projects import update_environment, update_project
from tracker.web.views.projects import EnvironmentForm, ProjectForm

PAGE = "/settings/projects/kernels/"


def emptied(visitor, action, record, form, kept=("secrets",)):
    """The fields that are refused. Each of the others must come back empty."""
    refused = set()
    for name in filled_in(visitor.read(PAGE), action).keys() & form.base_fields.keys() - set(kept):
        assert getattr(record, name), name
        answer = visitor.send(action, **filled_in(visitor.read(PAGE), action, **{name: ""}))
        record.refresh_from_db()
        if answer.status_code == 400:
            assert answer.text.endswith(": This field is required.")
            refused.add(name)
        else:
            assert getattr(record, name) in ("", [], {}, False) or (name, record.branch) == ("branch", "main"), name
    return refused


@pytest.mark.slow
def test_each_field_of_a_project_and_an_environment(track, repository, maintainer):
    first = repository.commit(GOOD)
    repository.git("branch", "release")
    project = track(branch="release", since=first, flake_seconds=5).project
    texts = {"build_command": "make", "onnx_version": "1.14.1", "github_repository": "acme/kernels", "sync_label": "a"}
    update_project(
        project, **texts, incremental=True, webhook_url="https://hooks.invalid/1", test_paths=["qa/*", "checks/*"]
    )
    update_project(project, check_pull_requests=True)
    environment = project.environments.get()
    given = {"options": {"a.b": "1"}, "variables": {"A": "1"}, "build_variables": {"B": "1"}, "packages": ["scipy"]}
    update_environment(environment, device="cpu", python="python3", sandbox="none", **given)

    numbers = {"poll_seconds", "base_streak", "flake_seconds", "extra_run_minutes", "builds_per_day"}
    refused = emptied(maintainer, PAGE + "save/", project, ProjectForm, kept=["nightly_index"])  # git has none
    assert refused - {"name"} == {"location", "mode", *numbers}
    edit = f"/settings/environments/{environment.pk}/"
    assert emptied(maintainer, edit, environment, EnvironmentForm) == {"name", "backend"}


def test_a_title_of_spaces_is_refused(world, triager):
    issue = world.case("dense").issue
    assert "A title has" in triager.is_refused(issue.get_absolute_url() + "retitle/", title="  ")
