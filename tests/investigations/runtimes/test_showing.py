import json
import re

import plotly.graph_objects as go
import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from tests.api.world import Caller
from tests.investigations.runtimes.support import RIGHT, WRONG, answer, model_case, plant_runtime
from tests.support import GOOD
from tests.web.world import MARKUP, PASS, Visitor, filled_in, wrong
from tracker.investigations.runtimes.planning import advance_runtimes
from tracker.investigations.runtimes.results import lines_of
from tracker.issues import people
from tracker.models import Case, Project

UNSUPPORTED, NO_WHEEL = {"outcome": "unsupported"}, {"outcome": "inconclusive"}
NAN = WRONG | {"diagnosis": {"label": "non-finite", "evidence": ""}}


def passing(diff, percent):
    return {"outcome": "pass", "figures": {"max_abs_diff": diff, "mismatch_percent": percent}}


def give(other, *history):
    advance_runtimes()
    answer(other.project, *history)


def api_of(visitor):
    return Caller(people.add_api_token(visitor.person, "tests")[1])


@pytest.mark.parametrize(
    ("history", "text"),
    [
        ((WRONG, RIGHT, RIGHT), "fixed at 1.4"),
        ((RIGHT, NO_WHEEL, WRONG), "broke between 1.3 and 1.5"),
        ((RIGHT, WRONG, NAN), "worse at 1.5"),
        ((passing(0.0163, 90), passing(0.0221, 90), passing(0.02, 90)), "worse at 1.4"),
        ((passing(1e-7, 0), passing(4e-7, 0), passing(1e-7, 0)), "none since 1.3"),
        ((UNSUPPORTED, UNSUPPORTED, RIGHT), "changed at 1.5"),
        ((NO_WHEEL, WRONG, WRONG), "none since 1.4"),
    ],
)
def test_the_last_change_claims_no_more_than_was_run(world, other, case, history, text):
    give(other, *history)
    assert lines_of(world.project, [case])[case.pk][1].change_text == text


def test_the_page_and_the_api_show_a_case_over_each_runtimes_own_revisions(world, other, case):
    world.record(case, PASS, wrong() | {"cosine": 0.5})
    give(other, None, RIGHT, WRONG)
    viewer = Visitor("viewer")
    page = viewer.read(case.issue.get_absolute_url())
    assert all(text in page for text in ("0.99987", "broke at 1.5", "1 queued")) and ">Track<" not in page
    figure = json.loads(re.search(r'id="runtimes\d+-figure"[^>]*>(.*?)</script>', page)[1])
    assert [(each["name"], each["x"], each["y"][-1]) for each in figure["data"]] == [
        ("kernels", ["1.4", "1.5"], 0.5),
        ("other", ["1.4", "1.5"], 0.25),
        ("kernels", ["1.4", "1.5"], pytest.approx(0.3, abs=0.01)),  # a cosine is placed by its number of nines
        ("other", ["1.4", "1.5"], pytest.approx(3.89, abs=0.01)),
    ]
    go.Figure(json.loads(re.sub(r"var\(--[\w-]+\)", "red", json.dumps(figure))))

    api = api_of(viewer)
    own, there = api.items(f"cases/{case.pk}/runtimes")
    assert (own["own"], own["newest"]["cosine"], there["newest"]["run"], there["queued"]) == (True, 0.5, None, 1)
    assert there["last_change"] == {"change": "broke", "revision": "1.5", "before": "1.4"}
    [listed] = api.items("projects/kernels/runtimes")
    assert listed == {"runtime": "other", "history": 3, "revision": "1.5", "outcomes": {"mismatch": 1}, "queued": 1}


def test_a_reason_stays_text_and_needs_both_projects_logs_to_be_public(world, settings):
    settings.PUBLIC = True
    case = model_case(world.project)
    plant_runtime(case, f"xlog {MARKUP}")
    for public in (["kernels"], ["other"], ["kernels", "other"]):
        Project.objects.update(public_logs=False)
        Project.objects.filter(name__in=public).update(public_logs=True)
        page, listed = Visitor().read(case.issue.get_absolute_url()), Caller().items(f"cases/{case.pk}/runtimes")
        assert ["xlog" in page, "xlog" in str(listed)] == [len(public) == 2] * 2
    assert MARKUP not in page


def test_more_cases_and_runtimes_take_no_more_queries(world, other, case):
    viewer = Visitor("viewer")
    api = api_of(viewer)

    def queries():
        with CaptureQueriesContext(connection) as captured:
            viewer.read(case.issue.get_absolute_url())
            api.items("projects/kernels/runtimes")
            api.items(f"cases/{case.pk}/runtimes")
        return len(captured)

    world.record(case, wrong())
    give(other, WRONG, WRONG, RIGHT)
    queries()  # the first use of a token is recorded
    before = queries()
    for name in ("second", "third"):
        world.record(added := model_case(world.project, name), wrong())
        model_case(plant_runtime(added, name=name), name)
    assert queries() == before


def test_a_failure_becomes_one_issue_of_that_runtime_with_the_same_test(world, other, case):
    Case.objects.update(criteria={"min_cosine": 0.9999})
    triager, track = Visitor("triager"), f"/cases/{case.pk}/track/"
    assert "has not failed on other" in triager.is_refused(track, runtime="other")
    give(other, WRONG, WRONG, RIGHT)
    Project.objects.filter(name="other").update(public_logs=True)
    assert "only a maintainer" in triager.is_refused(track, runtime="other")
    Project.objects.update(public_logs=False)
    assert triager.does(track, runtime="other")["HX-Redirect"] == "/projects/other/issues/1/"
    assert api_of(triager)("POST", f"cases/{case.pk}/runtimes/other/track")["number"] == 1

    copy = other.project.issues.get().cases.get()
    assert (copy.reproducer, copy.rtol, copy.criteria) == (case.reproducer, case.rtol, {"min_cosine": 0.9999})
    assert (copy.known_bad, copy.is_runnable, copy.runs.count()) == (other.revisions[-2], True, 0)
    assert "Tracked as other #1" in triager.read(case.issue.get_absolute_url())


@pytest.mark.slow
def test_runtimes_are_added_changed_and_left_in_the_settings(world, other, repository):
    repository.commit(GOOD)
    maintainer, settings = Visitor("maintainer"), "/settings/projects/kernels/"
    add, follow, unfollow = (f"{settings}runtimes/{end}" for end in ("", "follow/", "unfollow/"))
    new = filled_in(maintainer.read(settings), add, kind="git", location=repository.path)
    assert "Say which backend" in maintainer.is_refused(add, **new | {"name": "acme"})
    assert "already a project" in maintainer.is_refused(add, **new | {"name": "other"})
    assert "from 1 to 100" in maintainer.is_refused(add, **new | {"name": "tvm", "history": 101})
    assert "own revisions" in maintainer.is_refused(follow, runtime="kernels")
    maintainer.does(follow, **filled_in(maintainer.read(settings), follow))
    maintainer.does(add, **new | {"name": "tvm", "build_command": "make"})
    followed = world.project.followings.values_list("runtime__name", "runtime__environments__backend", "history")
    assert list(followed.all()) == [("other", "onnxruntime", 10), ("tvm", "tvm", 1)]
    assert "also run the model cases of" in maintainer.read("/settings/projects/tvm/")
    maintainer.does(follow, runtime="tvm", history=4)
    maintainer.does(unfollow, runtime="other")
    assert list(followed.all()) == [("tvm", "tvm", 4)]
