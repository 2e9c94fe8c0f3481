import json
import sqlite3

import pytest

from tests.support import GOOD
from tests.web.world import filled_in, wrong
from tracker.issues.projects import update_environment, update_project
from tracker.models import Environment, Project, Run

LOCAL = "projects/kernels/environments/local"
PAGE = "/settings/projects/kernels/"


def test_secrets_change_one_by_one_and_only_their_names_come_back(world, maintainer, triager):
    maintainer.api("PATCH", LOCAL, {"variables": {"A": "moved-value", "B": "1"}, "allowed_paths": ["~", "/data:ro"]})
    maintainer.api("PATCH", LOCAL, {"secrets": {"A": "moved-value", "C": "$not=$$expanded", "D": "fourth-value"}})
    shown = maintainer.api("PATCH", LOCAL, {"secrets": {"D": None}, "device": "cpu"})
    assert (shown["secrets"], shown["variables"], shown["allowed_paths"]) == (["A", "C"], {"B": "1"}, ["~", "/data:ro"])
    assert Environment.objects.get().secrets == {"A": "moved-value", "C": "$not=$$expanded"}
    [seen] = triager.api.items("projects/kernels/environments")
    assert (seen["secrets"], seen["allowed_paths"]) == (None, None)


def test_build_variables_are_set_whole_and_only_maintainers_see_them(world, maintainer, triager):
    assert "not built" in maintainer.api.refused("PATCH", LOCAL, {"build_variables": {"CC": "clang"}})
    Project.objects.update(kind="git")
    assert maintainer.api("PATCH", LOCAL, {"build_variables": {"CC": "clang"}})["build_variables"] == {"CC": "clang"}
    assert "KEY=VALUE" in maintainer.api.refused("PATCH", LOCAL, {"build_variables": {"not a name": "1"}})
    save = f"/settings/environments/{world.environments[0].pk}/"
    maintainer.does(save, **filled_in(maintainer.read(PAGE), save, build_variables="CXX=clang++"))
    assert Environment.objects.get().build_variables == {"CXX": "clang++"}
    assert triager.api.items("projects/kernels/environments")[0]["build_variables"] is None


def test_a_bad_setting_is_refused_without_repeating_a_secret(world, maintainer):
    maintainer.api("PATCH", LOCAL, {"secrets": {"A": "first-value"}})
    assert "--set" in maintainer.api.refused("PATCH", LOCAL, {"secrets": {"B": "xyzzy"}})
    for secrets in ({"B": "xyzzy"}, {"xyzzy-value": "long enough"}, {"xyzzy": ""}, {"B": " xyzzy  "}, ["xyzzy"]):
        assert "xyzzy" not in maintainer.api.refused("PATCH", LOCAL, {"secrets": secrets})
    assert "A is a secret" in maintainer.api.refused("PATCH", LOCAL, {"variables": {"A": "1"}})
    for path in ("data", "~ada/data", "", ":ro", "/a\n/b"):
        assert "starts with /" in maintainer.api.refused("PATCH", LOCAL, {"allowed_paths": [path]})
    assert Environment.objects.get().secrets == {"A": "first-value"}


def test_an_environment_takes_only_packages_of_an_index(world, maintainer):
    shown = maintainer.api("PATCH", LOCAL, {"packages": ["SciPy >= 1.11", "onnx==1.16.1"]})
    assert shown["packages"] == ["scipy>=1.11", "onnx==1.16.1"]
    for bad in ("a @ https://me:xyzzy@example.invalid/a.whl", "a.whl", "./a", "-r a", "a\nb", "a===${HOME}", ""):
        refusal = maintainer.api.refused("PATCH", LOCAL, {"packages": [bad]})
        assert "Name a package" in refusal and "xyzzy" not in refusal
    Project.objects.update(kind="pypi", location="onnxruntime")
    assert "take the place of" in maintainer.api.refused("PATCH", LOCAL, {"packages": ["onnxruntime_gpu"]})
    save = f"/settings/environments/{world.environments[0].pk}/"
    maintainer.does(save, **filled_in(maintainer.read(PAGE), save, packages="scipy\ntorch"))
    assert Environment.objects.get().packages == ["scipy", "torch"]


def test_the_form_takes_secrets_and_never_sends_one_back(world, maintainer):
    save = f"/settings/environments/{world.environments[0].pk}/"
    maintainer.does(save, **filled_in(maintainer.read(PAGE), save, secrets="A=first-value\nB=second-value"))
    page = maintainer.read(PAGE)
    assert "It has A, B." in page
    assert "-value" not in page
    assert "xyzzy" not in maintainer.post(save, filled_in(page, save, secrets="xyzzy-value")).text
    maintainer.does(save, **filled_in(page, save, secrets="B=", allowed_paths="/data:ro\n~/cache"))
    maintainer.does(save, **filled_in(maintainer.read(PAGE), save, sandbox="none"))
    stored = Environment.objects.get()
    assert (stored.secrets, stored.allowed_paths) == ({"A": "first-value"}, ["/data:ro", "~/cache"])
    maintainer.does(f"{PAGE}environments/", name="gpu", backend="tvm", secrets="C=third-value")
    assert Environment.objects.get(name="gpu").secrets == {"C": "third-value"}

    assert not Project.objects.get().public_logs
    maintainer.does(f"{PAGE}save/", **filled_in(page, f"{PAGE}save/", public_logs="on"))
    assert maintainer.api("GET", "projects/kernels")["public_logs"]


def test_a_search_cannot_spell_out_hidden_text(world, triager, maintainer):
    world.case("test_login[hidden-value]", title="Cannot clone https://bot:hunter2@git.invalid/a")
    for variables in ({}, {"KEY": "hidden-value"}):
        update_environment(world.environments[0], variables=variables)
        assert not triager.api.items("issues?q=hunt")
    assert [len(triager.api.items(f"issues?q={word}")) for word in ("login", "clone", "[hid", "-val")] == [1, 1, 0, 0]
    assert maintainer.api.items("issues?q=[hid")


def test_a_variable_that_is_the_project_s_name_is_not_hidden(world, triager):
    world.case("dense", title="onnxruntime is off")
    update_environment(world.environments[0], variables={"ALLCLOSE_PACKAGES": "onnxruntime"})
    assert "onnxruntime is off" in triager.read("/issues/")


def test_a_build_s_log_loses_each_word_of_the_build_command_and_a_test_s_name_does_not(world, triager):
    case = world.case("test_gpu_gemm", wrong())
    Project.objects.update(kind="git", build_command="make test_gpu_gemm && ./fetch private-mirror")
    update_project(world.project, build_command="make")
    log = "+ ./fetch private-mirror\nfetch: private-mirror: no such host"
    world.revisions[5].builds.create(environment=world.environments[0], succeeded=0, log=log, finished_at=case.added_at)
    [build] = triager.api.items("projects/kernels/revisions/1.5/builds")
    assert build["log"] == "+ $BUILD_COMMAND\nfetch: $BUILD_COMMAND: no such host"
    page = triager.read("/projects/kernels/revisions/1.5/")
    assert "test_gpu_gemm" in page
    assert "private-mirror" not in page

    reason = "The build failed with exit status 1: fetch: private-mirror: no such host"
    world.case("dense", {"outcome": "inconclusive", "reason": reason, "log": log}, issue=1)
    run = Run.objects.latest("pk").pk
    seen = [triager.read(f"/runs/{run}/"), triager.read(case.issue.get_absolute_url())]
    for text in (*seen, str(triager.api("GET", f"runs/{run}"))):
        assert "fetch: $BUILD_COMMAND: no such host" in text
        assert "private-mirror" not in text


@pytest.mark.slow
def test_the_command_line_sets_secrets_and_paths_and_prints_no_secret(allclose, repository):
    def stored():
        with sqlite3.connect(allclose.home / "allclose.sqlite3") as database:
            row = database.execute("SELECT variables, secrets, allowed_paths FROM tracker_environment").fetchone()
        return list(map(json.loads, row))

    repository.commit(GOOD)
    allclose.variables["FROM_SHELL"] = "xyzzy-shell"
    settings = ["--secret", "A=xyzzy-$first", "--secret", "FROM_SHELL", "--set", "B=1", "--sandbox", "none"]
    settings += ["--with", "scipy", "--with", "onnx<2", "--option", "a.b=c=d", "--option", "level=0"]
    allclose("project", "add", "kernels", "--git", repository.path, *settings, "--allow-path", "docs/../data:ro")
    variables, secrets, [path] = stored()
    assert (variables, secrets) == ({"B": "1"}, {"A": "xyzzy-$first", "FROM_SHELL": "xyzzy-shell"})
    assert path.startswith("/") and path.endswith("/data:ro") and ".." not in path
    allclose("project", "set", "kernels", "--public-logs")
    lists = "options: a.b=c=d level=0; with: scipy onnx<2"
    described = f"local (onnxruntime; {lists}; secrets: A FROM_SHELL; paths: {path}; sandbox off)"
    assert f"(public logs)\n    {described}" in allclose("project", "list")
    change = ("env", "set", "kernels", "local")
    for bad in (["A=xyzzy"], ["xyzzy_value"], ["A", "xyzzy-value"], ["xyzzyxyzzy=="]):
        assert "xyzzy" not in allclose.refuses(*change, "--secret", *bad)
    assert "options: level=0; with" in allclose(*change, "--option", "level=0")
    cleared = ("--set", "", "--allow-path", "", "--with", "", "--option", "")
    said = allclose(*change, "--secret", "A=", *cleared, "--device", "xyzzy-$first")
    assert "(onnxruntime, $A; secrets: FROM_SHELL; sandbox off)" in said
    assert stored() == [{}, {"FROM_SHELL": "xyzzy-shell"}, []]
