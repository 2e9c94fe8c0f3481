"""A secret is masked on its way in, and in what was stored before it was called one."""

import gzip
from uuid import UUID

import pytest
from django.apps import apps

from tests.issues.uploads.support import junit, mismatch, pytest_log, upload
from tests.web.world import wrong
from tracker.issues import actions, triage
from tracker.issues.importing import import_report
from tracker.issues.projects import add_environment, update_environment, update_project
from tracker.jobs import claims, leases
from tracker.jobs.queue import request_runs
from tracker.models import Environment, Issue, Run, Token, UploadText
from tracker.review.issue import review_issue
from tracker.security import rewriting
from workers import protocol

SECRET = "xyzzy&plugh-1"
KEEPERS = {"Environment", "HiddenValue", "Blob", "Reproducer"}


def stored_text():
    tables = [model for model in apps.get_app_config("tracker").get_models() if model.__name__ not in KEEPERS]
    logs = [gzip.decompress(each.gzipped) for each in UploadText.objects.all()]
    return repr([list(model._base_manager.values()) for model in tables] + logs)


def answer(world, case, log, **result):
    request_runs(case.issue.cases.all(), world.revisions[-1:], world.environments)
    batch = claims.claim(
        protocol.Claim(runner="tests", installs_packages=True, environment=world.environments[0].pk), Token()
    )
    result = {"outcome": "error", "exit_status": 1, "log": log, "fingerprint": {"path": log}} | result
    results = [protocol.Result(job=job.id, **result) for job in batch.jobs]
    build = protocol.BuildReport(succeeded=True, log=log)
    leases.report(UUID(batch.lease), protocol.Progress(build=build, results=results, finished=True))
    review_issue(case.issue_id, schedule=False)
    return Run.objects.latest("pk")


def leak(world):
    log = pytest_log([f"tests/test_a.py::test_login[{SECRET}]"], details=f"ValueError: {'-' * 470} {SECRET}")
    case = world.case(f"test_login[{SECRET}]", title=f"About {SECRET}")
    answer(world, case, log)
    upload(world.project, log, name=SECRET)
    upload(world.project, junit("tests.test_b", f"test_{SECRET}", SECRET.replace("&", "&amp;")))
    import_report(world.project, f"pytest --key {SECRET}\nFAILED test_c.py::test_c - {mismatch()}", "t", source=SECRET)
    import_report(world.project, mismatch().replace("AssertionError: ", f"AssertionError: {SECRET}"), "tests")
    triage.note(case.issue, SECRET, "tests")
    triage.retitle(case.issue, f"Still {SECRET}", "tests")
    actions.close(actions.open_issue(world.project, 9, SECRET, "tests"), "obsolete", "tests", SECRET)
    return case


def test_no_secret_of_any_environment_gets_in_old_or_new(world):
    add_environment(world.project, other := Environment(name="gpu", secrets={"KEY": SECRET}))
    update_environment(other, secrets={"KEY": ""}, retired=True)
    case = leak(world)
    assert "xyzzy" not in stored_text()
    assert case.name == "test_login[$KEY]"
    assert Run.with_reported.filter(case=case, purpose="reported").count() == 1


def test_a_new_secret_leaves_what_is_stored_and_each_case_stays_itself(world):
    update_environment(world.environments[0], variables={"KEY": SECRET})
    case = leak(world)
    assert SECRET in Run.objects.get().log  # a variable reaches the log as it is
    update_environment(world.environments[0], secrets={"KEY": SECRET})
    assert SECRET not in stored_text()
    assert case.issue.events.filter(text__startswith="Renamed a case to test_login[$KEY]").exists()
    assert Run.objects.get().checks["failed"] == ["test_login[$KEY]"]
    assert upload(world.project, pytest_log(passed=[f"tests/test_a.py::test_login[{SECRET}]"])).runs == 1
    again = import_report(world.project, mismatch().replace("AssertionError: ", f"AssertionError: {SECRET}"), "tests")
    assert (again.known, Issue.objects.count()) == (1, 4)


def test_a_new_secret_leaves_a_log_that_was_cut_within_it(world):
    world.case("dense", {"outcome": "error", "reason": "ValueError: xyzzy-0123456789…"})
    update_environment(world.environments[0], secrets={"KEY": "xyzzy-0123456789abcdef"})
    assert "xyzzy" not in stored_text()


def test_two_cases_that_come_to_read_alike_both_stay(world):
    issue = world.case("test[first-value]").issue
    world.case("test[second-value]", issue=1)
    for value in ("first-value", "second-value"):
        update_environment(world.environments[0], secrets={"KEY": value})
    assert issue.cases.count() == 2
    assert issue.events.filter(text__startswith="Two cases now read as test[$KEY]").exists()


@pytest.mark.parametrize("secret", ["FAILED", "Mismatched", "mismatch", "AssertionError", "123456"])
def test_a_secret_that_is_a_telling_word_changes_no_verdict(world, secret):
    update_environment(world.environments[0], secrets={"KEY": secret})
    log = f"FAILED test_a.py::test_a - {mismatch(max_diff=0.123456)}"
    run = answer(world, world.case(), log, outcome="pass", exit_status=0)
    assert (run.outcome, run.mismatched, run.max_abs_diff) == ("mismatch", 3, 0.123456)
    assert secret not in run.log


def test_a_secret_across_two_pieces_of_a_log_is_found(monkeypatch):
    monkeypatch.setattr(rewriting, "PIECE_CHARS", 7)
    monkeypatch.setattr(rewriting, "LONGEST_SECRET", 20)
    packed = gzip.compress(f"{'é' * 50}\r\n{SECRET} and on".encode())
    repacked = rewriting.masked_gzip(packed, lambda text: text.replace(SECRET, "$KEY"))
    assert gzip.decompress(repacked).decode() == f"{'é' * 50}\r\n$KEY and on"
    assert rewriting.masked_gzip(packed, str) is None


def test_outsiders_are_told_no_variable_nor_what_looks_like_a_secret(world):
    update_project(world.project, webhook_url="https://hooks.invalid/1")
    update_environment(world.environments[0], variables={"A": "xyzzy-old-value"})
    update_environment(world.environments[0], variables={"B": "xyzzy@new|value"})
    text = "xyzzy-old-value HF_TOKEN=xyzzy123 https://a:xyzzy@git.invalid"
    case = world.case(f"{text} {'.' * 75} xyzzy@new|value", title=f"{text} xyzzy@new|value")
    actions.link_upstream(case.issue, "acme/kernels", 1, "tests")
    world.record(case, wrong() | {"diagnosis": "scaled", "diagnosis_text": text}, None)
    Run.objects.update(diagnosis_text=text)
    world.fix(case)
    for sent in (case.issue.outgoing.get().body, world.project.notices.get().text):
        assert "$A HF_TOKEN=[hidden]" in sent
        assert "xyz" not in sent
