"""What changed between two revisions, from stored runs: the answer, its Markdown, the page and the API."""

import re
from collections import Counter
from datetime import timedelta

import pytest
from django.utils import timezone
from django.utils.html import strip_tags
from markdown_it import MarkdownIt

from tests.web.world import MARKUP, NO_EVIDENCE, PASS, Visitor, World, wrong
from tracker.investigations.changes import running
from tracker.investigations.changes.answer import Answer
from tracker.investigations.changes.ends import end_at, stored_end
from tracker.investigations.changes.notes import as_json, as_markdown
from tracker.issues.cases import change_tolerance
from tracker.issues.people import add_api_token
from tracker.models import Build, Case, Comparison, Environment, Issue, Job, Project, Revision, Run, Runner
from tracker.models.jobs import SILENCE
from tracker.review.branch import branch_of

PAGE = "/projects/kernels/compare/"
UNSUPPORTED = {"outcome": "unsupported"}


@pytest.fixture
def world(db):
    return World(revisions=8)


def answer(world, before, after):
    project = Project.objects.get(pk=world.project.pk)
    return Answer(stored_end(project, before), stored_end(project, after))


def told(world, before, after, *keys):
    lines = as_json(answer(world, before, after))["cases"]
    return {line["name"]: tuple(line[key] for key in keys) for line in lines}


def side_by_side(world, case, *history):
    for _ in range(2):
        world.record(case, *history, times=3, purpose="compare")
    case.runs.update(tests_digest=None)  # as a runner leaves it for a release or a model


def came_and_went(world):
    """Broken by 1.2 and fixed by 1.5, with nothing run on 1.3 and 1.6."""
    case = world.case("dense")
    world.record(case, PASS, PASS, wrong(), None, wrong(), PASS, None, PASS, times=12)
    world.record(case, wrong(), None, None, None, purpose="control")
    assert (case.issue.broken_text, case.issue.fixed_text) == ("1.2", "1.5")
    return case


def span(name):
    return {"first": name, "last": name}


def test_what_the_history_implies_is_marked_and_has_no_figures(world):
    came_and_went(world)
    keys = "change", "basis", "broken_by", "fixed_by", "lacks_runs"
    assert [told(world, *pair.split(), *keys)["dense"] for pair in ("1.0 1.4", "1.0 1.3", "1.3 1.6", "1.2 1.3")] == [
        ("broke", "measured", span("1.2"), None, False),
        ("broke", "implied", span("1.2"), None, True),
        ("fixed", "implied", None, span("1.5"), True),
        ("same", "implied", None, None, True),
    ]
    assert told(world, "1.3", "1.6", "before", "implied_before", "implied_after")["dense"] == (None, "mismatch", "pass")
    assert "probably mismatch → probably pass. Fixed by `1.5`. *Implied.*" in as_markdown(answer(world, "1.3", "1.6"))


def test_a_bug_that_came_and_went_is_the_same_and_going_back_undoes(world):
    came_and_went(world)
    assert told(world, "1.0", "1.7", "change", "broken_by", "fixed_by")["dense"] == ("same", span("1.2"), span("1.5"))
    assert "## Broken and fixed in between" in as_markdown(answer(world, "1.0", "1.7"))
    [line] = as_json(backwards := answer(world, "1.7", "1.4"))["cases"]
    assert (line["change"], line["before"]["outcome"], line["after"]["outcome"]) == ("broke", "pass", "mismatch")
    assert re.search("going back.*## Broken.*Undoes the fix in `1.5`", as_markdown(backwards), re.DOTALL)
    assert told(world, "1.3", "v1.3", "change", "lacks_runs")["dense"] == ("same", False)


def test_nothing_is_implied_where_the_neighbours_differ_or_one_is_missing(world):
    world.case("between", PASS, None, None, wrong(), None, None, None, wrong())
    world.case("moving", wrong(5), None, None, wrong(60), None, None, None, wrong(60))
    world.case("younger", wrong(), None, None, None, wrong())
    world.case("old", UNSUPPORTED, None, None, UNSUPPORTED, None, None, None, PASS)
    unknown = ("not compared", None, "It has not run on 1.1.")
    assert told(world, "1.1", "1.7", "change", "basis", "note") == {
        "old": ("now runs", "implied", None),
        **dict.fromkeys(["between", "moving", "younger"], unknown),
    }


def test_nightlies_imply_nothing_of_a_release_and_a_withdrawn_one_is_not_run(world):
    world.case("dense", wrong(), PASS, None, PASS)
    for at in (5, 7):
        Revision.objects.filter(position=at).update(name=f"1.{at}.dev1")
    Revision.objects.filter(position=3).update(withdrawn=True)
    assert told(world, "1.4", "1.6", "change", "implied_after")["dense"] == ("not compared", None)
    assert told(world, "1.3", "1.4", "note")["dense"] == ("1.3 can no longer be installed.",)


def test_six_decibels_count_and_are_shown(world):
    side_by_side(world, world.case("model"), wrong() | {"snr_db": 30}, wrong() | {"snr_db": 23.5})
    assert re.search(r"## Worse.*SNR 30\S* dB\) → .*SNR 23.5", as_markdown(answer(world, "1.6", "1.7")), re.DOTALL)
    assert "SNR 30 dB → 23.5 dB" in Visitor("viewer").read(PAGE, before="1.6", after="1.7")


def test_only_runs_that_count_are_read_and_each_unknown_has_its_reason(world):
    gone = Environment.objects.create(project=world.project, name="gone", retired=True)
    for name in ("voided", "reported", "earlier epoch", "retired", "waived", "duplicate", "pull request"):
        side_by_side(world, world.case(name), wrong(), PASS)
    Run.objects.filter(case__name="voided").update(voided=True)
    Run.objects.filter(case__name="reported").update(purpose="reported")
    Run.objects.filter(case__name="retired").update(environment=gone)
    Case.objects.filter(name="earlier epoch").update(epoch=1)
    Case.objects.filter(name="waived").update(waived=True)
    Issue.objects.filter(cases__name="duplicate").update(state="closed", resolution="duplicate")
    Issue.objects.filter(cases__name="pull request").update(is_pull_request=True)
    world.case("unapproved", approved=False)
    world.case("bare", command="")
    world.case("inconclusive", PASS, NO_EVIDENCE)
    not_run = ("not compared", "It has not run on 1.6 and 1.7.")
    assert told(world, "1.6", "1.7", "change", "note") == {
        "waived": ("fixed", None),
        **dict.fromkeys(["voided", "reported", "earlier epoch", "retired"], not_run),
        "unapproved": ("not compared", "Its reproducer waits for approval."),
        "bare": ("not compared", "It has no reproducer."),
        "inconclusive": ("not compared", "It was inconclusive on 1.7."),
    }


@pytest.mark.parametrize(("diff", "change"), [(0.0, "fixed"), (0.05, "changed")])
def test_a_pass_that_needs_a_changed_tolerance_is_no_fix(world, diff, change):
    case = world.case("dense", wrong() | {"rtol": 1e-3, "atol": 1e-5})
    change_tolerance(case, 1e-3, 0.1, "float16", "tests")
    case.refresh_from_db()
    passed = PASS | {"max_abs_diff": diff, "tolerance_used": diff * 10, "outputs": [{"dtype": "float32"}]}
    side_by_side(world, case, wrong(), passed)
    assert told(world, "1.6", "1.7", "change", "test_changed")["dense"] == (change, change == "changed")


def test_a_pass_that_checked_less_or_an_old_error_is_no_fix(world):
    side_by_side(
        world, world.case("less"), wrong() | {"checks": {"assertions": 2}}, PASS | {"checks": {"assertions": 1}}
    )
    for name, error in (("api", "TypeError"), ("import", "ImportError")):
        case = world.case(name, wrong(), None, None)
        side_by_side(world, case, {"outcome": "error", "error_type": error}, PASS)
    raises = {"outcome": "error", "error_type": "RuntimeError"}
    side_by_side(world, world.case("raises", raises, None, None), raises, PASS)
    changes = {"less": ("changed",), "api": ("changed",), "import": ("now runs",), "raises": ("fixed",)}
    assert told(world, "1.6", "1.7", "change") == changes


def test_the_markdown_keeps_text_as_text_and_says_when_a_fix_is_partial(world):
    Environment.objects.update(secrets={"KEY": "hunter2_hunter2"})
    title = f"1. @octocat broke #12 GH-3 [x](https://a.example) www.a.example *hunter2_hunter2* {MARKUP}"
    side_by_side(world, case := world.case("a`b\n# c", title="plain"), wrong(), PASS)
    Issue.objects.update(title=title)
    side_by_side(world, world.case("rest", issue=case.issue.number), wrong(), wrong() | {"reason": "from the log"})
    text = as_markdown(answer(world, "1.6", "1.7"))
    assert not re.search(r"@o|#\d|GH-\d|://|www\.|hunter2|from the log", text)
    assert set(re.findall(r"<(\w+)", MarkdownIt().render(text))) == {"h1", "h2", "p", "ul", "li", "code"}
    assert "(Allclose issue 1). In part: 1 case of it may still fail." in text


def test_a_dear_build_that_failed_is_tried_again_only_after_a_change(world):
    came_and_went(world)
    Project.objects.update(build_command="make")
    place = {"revision": world.revisions[3], "environment": world.environments[0]}
    Build.objects.create(**place, succeeded=False, finished_at=timezone.now())
    assert told(world, "1.3", "1.6", "change", "note")["dense"] == ("not compared", "1.3 does not build.")
    assert not running.advance(running.ask(*answer(world, "1.3", "1.6").ends))
    Environment.objects.update(changed_at=timezone.now())
    assert running.advance(running.ask(*answer(world, "1.3", "1.6").ends))


def test_crossings_for_a_comparison_leave_the_days_builds_to_bisections(world):
    case = world.case("dense", PASS)
    Project.objects.update(build_command="make", builds_per_day=2)
    for purpose, is_short in (("compare", False), ("crossing", True)):
        case.runs.update(crossed=True, purpose=purpose)
        assert branch_of(Issue.objects.get()).is_short_of_builds is is_short


def test_a_tag_from_before_the_projects_oldest_revision_is_older(world):
    Revision.objects.update(dated=timezone.now())
    early = Revision.objects.create(project=world.project, name="0.9", dated=timezone.now() - timedelta(days=9))
    ends = stored_end(world.project, "1.3"), end_at(early)
    assert (Answer(*ends).is_backwards, Answer(*reversed(ends)).is_backwards) == (True, False)


def test_nothing_is_queued_where_no_runner_serves(world, settings):
    settings.REDIS_URL = "redis://127.0.0.1:1"
    world.case("dense", PASS)
    assert not running.advance(running.ask(*answer(world, "1.0", "1.7").ends))
    assert told(world, "1.0", "1.7", "note")["dense"] == ("No runner serves this environment.",)


@pytest.mark.django_db(transaction=True)
def test_one_live_runner_makes_the_repeats_on_both_sides(world, settings):
    settings.REDIS_URL = "redis://127.0.0.1:1"
    world.record(case := world.case("dense"), PASS, wrong(), times=1)
    for name, run in zip("ab", case.runs.order_by("pk"), strict=True):
        case.runs.filter(pk=run.pk).update(runner_name=name)
        Runner.objects.create(name=name, seen_at=timezone.now()).offers.create(environment=run.environment)
    running.advance(comparison := running.ask(*answer(world, "1.6", "1.7").ends))
    jobs = running.jobs_of(comparison).values_list("revision__name", "only_on", "fresh")
    assert Counter(jobs.all()) == {("1.6", "b", True): 5, ("1.7", "b", True): 4}
    Runner.objects.filter(name="b").update(seen_at=timezone.now() - 2 * SILENCE)
    assert running.advance(comparison)
    assert {runner for _, runner, _ in jobs.all()} == {""}


def test_the_page_starts_nothing_until_a_triager_asks_and_then_fills_in(world):
    case, viewer, triager = came_and_went(world), Visitor("viewer"), Visitor("triager")
    Job.objects.all().delete()

    def row():
        [found] = re.findall("<tr data-row.*?</tr>", viewer.read(PAGE, before="1.3", after="1.7"), re.DOTALL)
        return " ".join(strip_tags(found).split())

    assert row() == "fixed implied dense#1local Fixed by 1.5. probably mismatch pass 0% 0"
    assert ["Run the rest" in each.read(PAGE, before="1.3", after="1.7") for each in (viewer, triager)] == [False, True]
    assert viewer.send(f"{PAGE}run/?before=1.3&after=1.7").status_code == 403
    assert not (Comparison.objects.exists() or Job.objects.exists())
    for query in ("before=1.3&after=1.7", "before=1.7&after=1.3"):
        triager.does(f"{PAGE}run/?{query}")
        running.advance_comparisons()
    assert list(Job.objects.values_list("revision__name", flat=True)) == ["1.3"]
    assert "1 run to go" in viewer.read(PAGE, before="1.3", after="1.7")
    Job.objects.all().delete()
    world.record(case, wrong(), None, None, None, None, times=1, purpose="compare")
    running.advance_comparisons()
    assert not (Comparison.objects.exists() or Job.objects.exists())
    assert row() == "fixed dense#1local Fixed by 1.5. mismatch 25% 0.5 pass 0% 0"
    exported = viewer.read("/projects/kernels/compare.md", before="1.3", after="1.7")
    assert exported == as_markdown(answer(world, "1.3", "1.7"))


def test_the_api_gives_the_same_lines_and_runs_the_rest(world):
    came_and_went(world)
    client, path = Visitor("triager"), "/api/v1/projects/kernels/revisions/1.6/compare/1.3"
    headers = {"Authorization": f"Bearer {add_api_token(client.person, 'ci')[1]}"}
    for pair, route in ((("1.3", "1.6"), path), (("1.3", "1.7"), path.replace("1.6", "1.7"))):
        assert client.get(route, headers=headers).json()["items"] == as_json(answer(world, *pair))["cases"]
    assert client.post(path, headers=headers).json() == {"running": True, "queued": 2}
    assert client.get(path + "9", headers=headers).status_code == 404
