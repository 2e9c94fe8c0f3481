"""What a pull request's results say against the branch, and that they change nothing of the branch's."""

import io
import json
from datetime import timedelta

import pytest
from django.apps import apps
from django.core import serializers
from django.utils import timezone

from tests.api.world import Caller
from tests.issues.uploads.support import junit, mismatch, pytest_log, upload
from tests.issues.uploads.test_sending import token
from tests.web.world import MARKUP, PASS, Visitor, wrong
from tracker.issues import deleting
from tracker.issues.projects import update_environment
from tracker.issues.uploads import inbox
from tracker.issues.uploads.receiving import reread
from tracker.issues.uploads.unmerged import FAILED_BEFORE, NO_UPLOADS, OLDER
from tracker.issues.uploads.unmerged_results import results_for
from tracker.models import CaseStatus, InboxGroup, UnmergedResult, Upload, UploadText
from tracker.ops.retention import prune

COMMIT, LATER = "a" * 40, "b" * 40
GEMM, CONV, POOL, RELU = (f"tests/test_ops.py::test_{name}" for name in ("gemm", "conv", "pool", "relu"))


def of_pull(world, commit=COMMIT, environment=None, pull=7, **tests):
    return upload(world.project, pytest_log(**tests), commit, environment, pull=pull).unmerged


def changes(comparison):
    return {each.name.rpartition("test_")[2]: (each.change, each.caveat) for each in comparison.cases}


def all_but_uploads():
    others = [model for model in apps.get_models() if model not in (Upload, UploadText, UnmergedResult)]
    return [serializers.serialize("json", model._base_manager.order_by("pk")) for model in others]


def test_results_are_compared_with_the_branch_and_leave_it_as_it_was(world):
    world.case("test_gemm", PASS), world.case("test_conv", wrong()), world.case("test_relu", PASS)
    world.case("test_tanh", wrong(diff=0.01)), world.case("test_erf")
    upload(world.project, pytest_log([POOL, "t.py::test_old"]))
    inbox.dismiss(InboxGroup.objects.get(family="test_pool"), "tests")
    before = all_but_uploads()
    failed = [GEMM, POOL, f"{POOL}[new]", "t.py::test_tanh", "t.py::test_erf"]
    comparison = of_pull(world, failed=failed, passed=[CONV, RELU, "t.py::test_old"])
    assert comparison.as_lines() == [
        "Pull request 7 at aaaaaaaaaa, against 1.5: 1 broke, 1 new, 1 fixed, 1 worse, 2 same, 1 not compared.",
        "    broke: #1 test_gemm: mismatch, max diff 0.5 (on the branch: pass).",
        f"    new: {POOL}[new]: mismatch, max diff 0.5.",
        "    fixed: #2 test_conv: pass (on the branch: mismatch, max diff 0.5).",
        "    worse: #4 test_tanh: mismatch, max diff 0.5 (on the branch: mismatch, max diff 0.01).",
        "    not compared: #5 test_erf: mismatch, max diff 0.5.",
    ]
    assert [receipt.unmerged for receipt in reread(world.project)] == [None, comparison]
    assert all_but_uploads() == before


def test_a_pull_request_counts_for_the_branch_under_no_name(world):
    world.case("test_gemm", PASS)
    before = all_but_uploads()
    assert changes(of_pull(world, "1.5", failed=[GEMM, POOL])) == {"gemm": ("broke", ""), "pool": ("new", NO_UPLOADS)}
    assert all_but_uploads() == before
    assert of_pull(world, "1.5", pull=8, passed=[GEMM]).summary == "1 same"
    assert upload(world.project, pytest_log([GEMM, POOL])).runs == 1


def test_what_the_branch_did_since_is_neither_blamed_nor_credited(world):
    world.case("test_gemm", wrong(3), PASS), world.case("test_conv", PASS, wrong()), world.case("test_relu", PASS, PASS)
    upload(world.project, pytest_log(["t.py::test_old"]), "1.2")
    upload(world.project, pytest_log([POOL]), "1.4")
    upload(world.project, pytest_log(passed=[POOL, "t.py::test_old"]))
    assert changes(of_pull(world, "1.4", failed=[GEMM, RELU, POOL, "t.py::test_old"], passed=[CONV])) == {
        "relu": ("broke", ""),
        "old": ("new", FAILED_BEFORE),
        "gemm": ("same", OLDER),
        "pool": ("same", OLDER),
    }


def test_ci_is_compared_with_itself_where_it_disagrees_with_the_runs_here(world):
    world.case("test_gemm", PASS)
    upload(world.project, pytest_log([GEMM]))
    assert changes(of_pull(world, failed=[GEMM])) == {"gemm": ("same", "")}


def test_another_environment_is_no_excuse(world):
    world.project.environments.create(name="gpu")
    upload(world.project, pytest_log([POOL]), environment="gpu")
    assert of_pull(world, environment="local", failed=[POOL]).summary == "1 new"
    assert of_pull(world, environment="gpu", failed=[POOL]).summary == "1 new, 1 same"


def test_a_known_flake_and_a_pass_on_retry_are_not_called_broken(world):
    world.case("test_gemm", PASS)
    CaseStatus.objects.filter(case=world.case("test_conv", PASS)).update(flaky=True)
    assert of_pull(world, failed=[GEMM, CONV, POOL]).summary == "1 broke, 1 new, 1 flaky"
    assert of_pull(world, passed=[GEMM, POOL]).summary == "3 flaky"
    assert of_pull(world, passed=[GEMM], seconds=2).summary == "3 flaky"


def test_a_log_and_its_xml_give_one_line_and_each_push_has_its_own_results(world):
    of_pull(world, failed=[POOL])
    as_xml = junit("tests.test_ops", "test_pool", mismatch())
    assert upload(world.project, as_xml, COMMIT, pull=7).unmerged.summary == "1 new"
    world.release()
    again = upload(world.project, as_xml, COMMIT, pull=7)
    assert (again.repeated, again.unmerged.summary) == (True, "1 new")
    of_pull(world, LATER, passed=[POOL])
    assert results_for(world.project, COMMIT).summary == "1 new"
    assert (results_for(world.project, pull=7).commit, results_for(world.project, pull=7).lines) == (LATER, [])
    assert results_for(world.project, pull=8) is results_for(world.project, "c" * 40) is None


def test_rereading_finds_a_case_that_was_added_since(world):
    of_pull(world, failed=[GEMM])
    world.case("test_gemm", PASS)
    list(reread(world.project))
    assert results_for(world.project, COMMIT).summary == "1 broke"


def test_old_results_are_pruned_whole_and_the_branchs_are_not(world):
    upload(world.project, pytest_log([POOL]))
    of_pull(world, failed=[GEMM])
    Upload.objects.update(created_at=timezone.now() - timedelta(days=31))
    of_pull(world, LATER, failed=[GEMM])
    assert prune(30, dry_run=True).uploads == prune(30).uploads == 1
    assert sorted(Upload.objects.values_list("unmerged", flat=True)) == ["", LATER]


@pytest.mark.slow
def test_secrets_are_masked_and_deleting_takes_the_results_along(world):
    spare = world.project.environments.create(name="spare")
    update_environment(spare, secrets={"OLD": "made-up-old-secret"})
    details = "RuntimeError: made-up-old-secret made-up-new-secret"
    of_pull(world, environment="spare", failed=[f"{GEMM}[made-up-new-secret]"], details=details)
    update_environment(spare, secrets={"NEW": "made-up-new-secret"})
    [(test, log)] = UnmergedResult.objects.values_list("test", "log")
    assert ("made-up" in test + log, "$OLD $NEW" in log) == (False, True)
    deleting.delete(spare, "spare", "tests")
    assert results_for(world.project, COMMIT) is None


@pytest.mark.slow
def test_the_route_answers_with_the_comparison(world):
    world.case("test_gemm", PASS)
    caller, log = Caller(token()), pytest_log([GEMM], details=mismatch(max_diff="nan"))
    route = "projects/kernels/uploads?revision="
    [receipt] = caller("POST", f"{route}{COMMIT}&pull=7", {"file": io.BytesIO(log.encode())})["uploads"]
    [line] = receipt["unmerged"]["cases"]
    assert (line["issue"], line["name"], line["environment"], line["change"]) == (1, "test_gemm", "local", "broke")
    assert json.dumps(line["after"]) == '{"outcome": "mismatch", "mismatch_percent": 3.0, "max_abs_diff": "nan"}'
    assert caller("POST", f"{route}1.5&pull=&parents=", log.encode())["uploads"][0]["unmerged"] is None
    assert "full commit ids" in caller.refused("POST", f"{route}{COMMIT}&pull=7&parents=--all", log.encode())
    for number in ("0", "seven", "9" * 20):
        assert caller.send("POST", f"{route}{COMMIT}&pull={number}", log.encode()).status_code in (400, 422)


@pytest.mark.slow
def test_the_pages_show_each_commit_and_keep_its_logs_from_the_public(world, settings):
    world.case("test_gemm", PASS)
    of_pull(world, failed=[GEMM, f"{POOL}[<b>bold</b>]"], details=f"RuntimeError: xlog {MARKUP}")
    of_pull(world, LATER, passed=[GEMM])
    viewer, url = Visitor("viewer"), results_for(world.project, COMMIT).get_absolute_url()
    listed = viewer.read("/projects/kernels/unmerged/")
    assert listed.index("1 same") < listed.index(url.replace("&", "&amp;")) < listed.index("1 broke, 1 new")
    page = viewer.get(url).text
    assert ("xlog" in page, "<b>bold" in page) == (True, False)
    settings.PUBLIC = True
    page = Visitor().get(url).text
    assert ("test_pool" in page, "xlog" in page) == (True, False)
    assert "no results for that commit" in viewer.get(url.replace("pull=7", "pull=8")).text
