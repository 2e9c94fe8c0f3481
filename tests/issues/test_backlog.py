"""Sorting a backlog. Jobs are answered here, so that the real reviews can be taken through many stories quickly."""

from uuid import UUID

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from markdown_it import MarkdownIt

from tracker.issues import actions, cases, reproducers, triage
from tracker.issues.backlog import Group, Why, sort_backlog, waiting_cases
from tracker.issues.backlog_export import as_json, as_markdown
from tracker.jobs import claims, leases
from tracker.models import Environment, Job, Person, Project, Revision, Run, Token
from tracker.review.issue import review_due
from tracker.security.redaction import Redactor
from workers import protocol

PASS = {"outcome": "pass"}
WRONG = {"outcome": "mismatch", "figures": {"mismatched": 3, "total": 4, "max_abs_diff": 0.5}}
REFUSED = {"outcome": "unsupported", "reason": "No kernel for Pad."}


def error(kind, reason):
    return {"outcome": "error", "error_type": kind, "reason": reason}


class World:
    """Three releases, and cases that each give a set result on each."""

    def __init__(self):
        self.project = Project.objects.create(name="runtime", kind="pypi", location="runtime", flake_seconds=0)
        Environment.objects.create(project=self.project, name="local", variables={"HOME_OF": "/srv/private/place"})
        for position in range(3):
            Revision.objects.create(project=self.project, name=f"1.{position}", position=position)
        self.results = {}

    def add(self, *results, number=1, approved=True, title="Pad is wrong"):
        name = f"case{len(self.results)}"
        given = {name: reproducers.from_command(name) if results else None}
        issue, [case] = cases.add_cases(
            self.project, number, given, cases.CaseOptions(), "tests", title=title, approved=approved
        )
        issue.cases.filter(pk=case.pk).update(reported={"kind": "mismatch"})
        self.results[case.pk] = results * 3 if len(results) == 1 else results
        return case

    def work(self, rounds=100):
        for _ in range(rounds):
            review_due(self.project.issues.all())
            if not (job := Job.objects.first()):
                break
            batch = claims.claim(
                protocol.Claim(runner="tests", installs_packages=True, environment=job.environment_id), Token()
            )
            leased = Job.objects.filter(lease=batch.lease).order_by("rank", "pk")
            jobs = leased.values_list("pk", "case", "revision__position")
            results = [
                protocol.Result(job=pk, fresh=True, tests_digest="", **self.results[case][at]) for pk, case, at in jobs
            ]
            leases.report(UUID(batch.lease), protocol.Progress(results=results, finished=True))
        review_due(self.project.issues.all())

    def row(self, reader=None):
        [row] = [row for rows in sort_backlog(self.project, reader).groups.values() for row in rows]
        return row

    def verdict(self):
        row = self.row()
        return row.group, row.sentence


@pytest.fixture
def world(db):
    return World()


@pytest.mark.parametrize(
    ("result", "why", "sentence"),
    [
        (PASS, Why.PASSES, "It passes on all 3 revisions tried."),
        ({"outcome": "skipped", "reason": "No tests."}, Why.CHECKED_NOTHING, "It checked nothing on 1.2: No tests."),
        ({"outcome": "timeout", "reason": "After 9 s."}, Why.HANGS, "It hangs on 1.2: After 9 s."),
        ({"outcome": "crash", "reason": "SIGSEGV"}, Why.CRASHES, "It crashes on 1.2: SIGSEGV."),
        (REFUSED, Why.MODEL_REFUSED, "The model is refused on 1.2: No kernel for Pad."),
        (error("KeyError", "a.b.KeyError: 'x'"), Why.OTHER_FAILURE, "It fails in another way on 1.2: KeyError: 'x'."),
        (error("NoSuchFile", "NO_SUCHFILE : Load model from a failed"), Why.MISSING_FILE, "A file is missing on 1.2"),
        (error("ModuleNotFoundError", "No module named 'a'"), Why.MISSING_PACKAGE, "A package or program is missing"),
        ({"outcome": "inconclusive", "reason": "The added packages do not import"}, Why.MISSING_PACKAGE, "A package"),
        ({"outcome": "inconclusive", "reason": "No GPU."}, Why.CANNOT_RUN, "It could not run on 1.2: No GPU."),
    ],
)
@pytest.mark.slow
def test_what_was_not_reproduced_says_why(world, result, why, sentence):
    world.add(result)
    world.work()
    row = world.row()
    assert (row.group, row.why) == (Group.NOT_REPRODUCED, why)
    assert row.sentence.startswith(sentence)


def test_an_issue_moves_through_the_groups_and_is_fixed_only_once_it_has_closed(world):
    case = world.add(PASS, WRONG, PASS, approved=False)
    assert world.verdict() == (Group.APPROVAL, "1 reproducer waits for approval.")
    assert list(waiting_cases(world.project)) == [case]
    cases.approve(case, case.reproducer.blob_id, "tests")
    review_due(world.project.issues.all(), schedule=False)  # as `backlog show` does, which queues nothing
    while world.project.issues.get().is_open:
        assert world.row().group is Group.RUNNING
        world.work(rounds=1)
    world.work()
    assert world.verdict() == (Group.FIXED, "Fixed by 1.2, and broken by 1.1.")


def test_one_failing_case_speaks_for_the_issue_and_a_new_reproducer_starts_again(world):
    failing, _ = world.add(PASS, WRONG, WRONG), world.add(PASS, approved=False)
    world.work()
    text = "Fails in 1 of 2 cases on 1.2, broken by 1.1: mismatch: 3 of 4 elements, max diff 0.5."
    assert (*world.verdict(), world.row().waiting) == (Group.FAILING, text, 1)
    cases.waive(waiting_cases(world.project).get(), "tests")
    cases.edit_case(failing, reproducers.from_command("other"), cases.CaseOptions(), "tests")
    assert world.row().group is Group.RUNNING


def test_a_fix_of_one_case_or_on_a_persons_word_is_not_called_fixed(world):
    case, _ = world.add(WRONG, WRONG, PASS), world.add(PASS)
    world.work()
    text = "It failed before and passes since 1.2, but another case was never reproduced."
    assert world.verdict() == (Group.UNPROVEN, text)
    actions.close(case.issue, "fixed", "maintainer")
    assert world.verdict() == (Group.CLOSED, "Closed as fixed on a person's word.")
    assert as_json(sort_backlog(world.project, None))["issues"][0]["fixed_by"] is None


def test_a_bug_that_an_old_release_shows_was_reproduced_whatever_the_newest_does(world):
    case = world.add(WRONG, WRONG, REFUSED)
    cases.edit_case(case, None, cases.CaseOptions(known_bad=Revision.objects.get(position=0)), "tests")
    world.work()
    text = "It failed before, and now the model is refused on 1.2: No kernel for Pad."
    assert world.verdict() == (Group.UNPROVEN, text)


def test_a_revision_that_gave_no_verdict_is_not_said_to_pass(world):
    world.add(REFUSED, PASS, PASS)
    world.work()
    assert world.row().sentence.startswith("It passes on 2 of the 3 revisions tried")


def test_a_reader_sees_no_more_of_a_run_than_on_its_page(world):
    world.add(error("KeyError", "/srv/private/place is odd"), title="In /srv/private/place")
    world.work()
    public, viewer = world.row(Redactor(None)), world.row(Redactor(Person(role=Person.Role.VIEWER)))
    assert (public.title, public.sentence) == ("In $HOME_OF", "It fails in another way on 1.2.")
    assert viewer.quote == "KeyError: $HOME_OF is odd"
    assert "/srv/private" in world.row().quote
    assert "/srv/private" not in as_markdown(sort_backlog(world.project, None))


def test_markdown_keeps_what_strangers_wrote_as_text(world):
    nasty = "`a` | <img src=x> [b](http://example.invalid) @someone #12 \\| \u202e **c**\\"
    case = world.add(error("KeyError", f"{nasty}\n\n# Heading"), title=nasty)
    actions.link_upstream(case.issue, "acme/_run_time_", 77, "tests")
    world.work()
    markdown = as_markdown(sort_backlog(world.project, None))
    html = MarkdownIt("commonmark").enable("table").render(markdown)
    assert (html.count("<td>"), html.count("<a "), html.count("<h1>")) == (4, 1, 1)
    assert '<a href="https://github.com/acme/_run_time_/issues/77">' in html
    assert not any(each in html for each in ("<img", "<strong", "<em", "@someone", "#12", "\u202e"))


@pytest.mark.slow
def test_the_number_of_queries_does_not_grow_and_a_label_narrows(world):
    def queries():
        with CaptureQueriesContext(connection) as captured:
            backlog = sort_backlog(world.project, Redactor(None))
            as_markdown(backlog), as_json(backlog)
        return len(captured)

    triage.label(world.add().issue, "accuracy", "tests")
    before = queries()
    for number, results in enumerate([[PASS], [REFUSED], [PASS, WRONG, WRONG], [WRONG, WRONG, PASS]], 2):
        world.add(*results, number=number)
    world.work()
    assert queries() == before
    assert sort_backlog(world.project, None, "Accuracy").tally == "No reproducer found: 1"


def test_what_has_hung_once_waits_until_the_others_are_settled(world):
    hanging = world.add({"outcome": "timeout", "seconds": 120})
    world.add(WRONG, WRONG, PASS, number=2)
    world.work()
    first, *later = hanging.runs.order_by("pk")
    assert (first.pk, later[0].pk) == (Run.objects.earliest("pk").pk, Run.objects.latest("pk").pk - len(later) + 1)
