from datetime import UTC, date, datetime

import pytest

from tests.integrations.conftest import github  # noqa: F401
from tests.integrations.support import log, visit
from tests.support import reasons
from tracker.integrations.github.importing import fetch_report, import_url
from tracker.issues import cases, reproducers
from tracker.issues.finding import MOST_FOUND, reported_revision
from tracker.issues.importing import import_report
from tracker.jobs.claims import claim
from tracker.jobs.queue import new_job
from tracker.models import Case, Project, Revision, Token
from tracker.policy.evidence import WRONG_VALUES, signatures
from tracker.policy.types import Purpose
from tracker.review.runs import RunFacts, weigh
from workers.protocol import Claim
from workers.shared.scripts import read_header

SCRIPT = """\
```python
from kernels import half

def test_half():
    np.testing.assert_allclose(half(np.arange(4)), [0, 0.5, 1, 1.5])
```
"""
OUTPUT = """\
```
AssertionError:
Not equal to tolerance rtol=1e-07, atol=0
Mismatched elements: 2 / 4 (50%)
Max absolute difference: 0.5
```
"""
BROKEN, FIXED = ({"kernels.py": f"def half(x): return x {divide} 2\n"} for divide in ("//", "/"))


def described(issue):
    return [(case.name, case.reported.get("max_abs_diff"), bool(case.reproducer)) for case in issue.cases.all()]


def approve(case):
    cases.approve(case, case.reproducer.blob_id, "tests")


@pytest.mark.slow
def test_a_script_with_no_output_runs_only_once_approved_and_closes_on_the_fix(repository, track):
    bad = repository.commit(files=BROKEN)
    fix = repository.commit(files=FIXED)
    tracked = track()
    [case] = import_report(tracked.project, f"# Halves are cut\n\nSeen on commit {bad[:10]}.\n{SCRIPT}", "tests").added
    header = read_header(bytes(case.reproducer.blob.content).decode())
    assert (case.known_bad.name, header.as_of, len(header.adjustments)) == (bad, case.known_bad.dated.date(), 2)
    assert (reasons(tracked.verify()), tracked.runs().count()) == (["unapproved"], 0)

    approve(case)
    issue = tracked.verify()
    assert (issue.title, issue.state, issue.fixed_by.name) == ("Halves are cut", "closed", fix)
    assert (tracked.runs().earliest("job_number").revision.name, case.reproducer.by_maintainer) == (bad, False)


@pytest.mark.slow
def test_an_error_that_nobody_reported_is_not_the_bug(repository, track):
    old = repository.commit(files={"kernels.py": "def half(x): raise ValueError('not yet')\n"})
    repository.commit(files=FIXED)
    tracked = track()
    approve(import_report(tracked.project, f"Seen on commit {old[:10]}.\n{SCRIPT}", "tests").added[0])
    assert reasons(tracked.verify()) == ["never_failed"]


def test_a_model_that_does_not_load_is_not_presumed_to_be_a_scripts_bug(repository, track):
    repository.commit(files={"kernels.py": "def half(x): raise RuntimeError('Failed to load model')\n"})
    tracked = track()
    tracked.add(script="import kernels\nassert kernels.half(1) == 0.5\n")
    assert reasons(tracked.verify()) == ["failing_differently"]


def test_what_a_script_printed_is_its_failure_and_pins_no_tolerance(tracked):
    issue = import_report(tracked.project, SCRIPT + OUTPUT + log(), "tests").issue
    assert [(case.found != "", case.rtol) for case in issue.cases.all()] == [(False, 1e-5), (True, None)]
    assert described(issue)[1] == ("script", 0.5, True)


def test_importing_again_leaves_an_edited_script_alone_and_another_script_gets_another_name(tracked):
    [case] = import_report(tracked.project, SCRIPT, "tests").added
    cases.edit_case(case, reproducers.from_script(b"assert 1 == 2"), cases.CaseOptions(), "tests")
    again = import_report(tracked.project, SCRIPT, "tests")
    assert (again.issue, again.added, again.known) == (case.issue, [], 1)
    [other] = import_report(tracked.project, SCRIPT.replace("4", "5"), "tests", number=1).added
    assert (other.name, bytes(case.reproducer.blob.content)) == ("script 2", b"assert 1 == 2")


def test_a_script_in_a_comment_joins_the_descriptions_figures(github, tracked):  # noqa: F811
    upstream = github.add(body=OUTPUT)
    for comment in (SCRIPT, OUTPUT.replace("/ 4", "/ 8"), f"I ran this too:\n{SCRIPT}"):
        upstream.comment("stranger", comment)
    parsed = fetch_report(upstream.url).parse(tracked.project)
    assert [each.name for post in parsed for each in post.proposals] == ["script"]
    assert described(import_url(tracked.project, upstream.url, "tests").issue) == [("script", 0.5, True)]


def test_later_comments_add_only_a_few_scripts_and_none_is_approved(github, tracked):  # noqa: F811
    upstream = github.add(body=OUTPUT)
    issue = import_url(tracked.project, upstream.url, "tests").issue
    for size in range(MOST_FOUND + 2):
        upstream.comment("stranger", SCRIPT.replace("4", str(size)))
    visit(tracked.project)
    upstream.comment("stranger", OUTPUT.replace("/ 4", "/ 8"))
    visit(tracked.project)
    assert described(issue)[0][1:] == (0.5, True)
    assert list(issue.cases.values_list("approved", flat=True)) == MOST_FOUND * [False]


def test_posts_with_several_scripts_each_keep_to_the_limit(github, tracked):  # noqa: F811
    scripts = [SCRIPT.replace("4", str(size)) for size in range(MOST_FOUND + 1)]
    upstream = github.add(body="".join(scripts[:-2]))
    upstream.comment("stranger", "".join(scripts[-2:]))
    assert len(import_url(tracked.project, upstream.url, "tests").added) == MOST_FOUND


def test_a_comments_script_undoes_nothing_that_a_maintainer_chose(github, tracked):  # noqa: F811
    threads = [github.add(number, OUTPUT) for number in (1, 2)]
    tuned, waived = (import_url(tracked.project, each.url, "tests").added[0] for each in threads)
    cases.edit_case(tuned, None, cases.CaseOptions(rtol=0.5, timeout=7), "tests")
    cases.waive(waived, "tests")
    for each in threads:
        each.comment("stranger", SCRIPT + OUTPUT)
    visit(tracked.project)
    assert [(each.rtol, each.timeout, bool(each.found)) for each in tuned.issue.cases.all()] == [(0.5, 7, True)]
    assert [(each.waived, bool(each.found)) for each in waived.issue.cases.all()] == [(True, False), (False, True)]


def test_a_script_is_not_lost_to_the_command_with_which_the_reporter_ran_it(github, tracked):  # noqa: F811
    output = OUTPUT.replace("AssertionError", "$ python repro.py\nAssertionError")
    upstream = github.add(body=output)
    upstream.comment("reporter", SCRIPT + output)
    first, again = (import_url(tracked.project, upstream.url, "tests") for _ in range(2))
    assert ([case.reproducer.kind for case in first.added], again.added) == (["command", "script"], [])


@pytest.mark.parametrize(
    ("version", "release"), [("1.18.1", "1.18.1"), ("1.20", "1.20.0"), ("1.20.0.dev2024", "1.20.0"), ("1.7.0", None)]
)
def test_the_reporters_version_is_matched_to_a_release(db, version, release):
    project = Project.objects.create(name="p", kind=Project.Kind.PYPI, location="onnxruntime")
    for position, name in enumerate(["1.18.0", "1.18.1", "1.20.0", "1.20.1"]):
        project.revisions.create(name=name, position=position)
    found = reported_revision(project, f"### ONNX Runtime Version or Commit ID\n\n{version}\n")
    assert (found and found.name) == release


def test_a_scripts_packages_hold_still_from_the_release_where_it_first_failed(db):
    project = Project.objects.create(name="p", kind=Project.Kind.PYPI, location="onnxruntime")
    environment, token = project.environments.create(name="local"), Token.issue(Token.Kind.RUNNER)[0]
    old, bad, new = (
        project.revisions.create(name=f"1.{at}", position=at, dated=datetime(2020 + at, 1, 1, tzinfo=UTC))
        for at in range(3)
    )
    [case] = import_report(project, SCRIPT, "tests").added

    def day_of_next_job():
        new_job(case, environment.pk, new.pk, Purpose.HEAD).save()
        return claim(Claim(runner="a", environment=environment.pk, installs_packages=True), token).jobs[0].as_of

    assert day_of_next_job() is None
    for number, (revision, outcome) in enumerate([(new, "pass"), (bad, "mismatch"), (old, "mismatch")]):
        case.runs.create(revision=revision, environment=environment, outcome=outcome, job_number=number, epoch=0)
    assert day_of_next_job() == date(2021, 1, 1)


def test_a_script_that_a_person_adds_changes_only_if_it_could_not_have_checked_anything():
    whole = b"import numpy as np\r\nassert np.load('/home/ada/x.npy').any()\r\n"
    assert reproducers.from_script(whole).content == whole
    mended = reproducers.from_script(b"def test_x():\n    assert np.load('/home/ada/x.npy').any()\n").content
    assert (len(read_header(mended.decode()).adjustments), b"/home/ada/x.npy" in mended) == (2, True)
    assert reproducers.from_script(mended).content == mended


def test_a_script_for_the_baseline_alone_is_no_case(db):
    project = Project.objects.create(name="p", kind=Project.Kind.PYPI, location="onnxruntime-gpu")
    ours = "import onnxruntime\nprint(onnxruntime.InferenceSession('m.onnx').run(None, {}))"
    theirs = "import torch\nprint(torch.softmax(torch.ones(3), 0))"
    [case] = import_report(project, f"```python\n{ours}\n```\nBut:\n```python\n{theirs}\n```", "tests").added
    assert read_header(bytes(case.reproducer.blob.content).decode()).packages == []


def meanings(case, *runs):
    """Each run is an outcome and its checks, on the next revision."""
    rest = dict.fromkeys(("error", "created_at", "seed", "tests_from", "tests_digest"))
    rest |= {"environment": 1, "purpose": Purpose.BISECT, "fresh": True, "seconds": 1, "epoch": 0}
    facts = [
        RunFacts(at, at, outcome, signatures(outcome), checks=checks, redundant=False, crossed=False, **rest)
        for at, (outcome, checks) in enumerate(runs)
    ]
    weigh(case, facts, WRONG_VALUES)
    return [run.meaning.name for run in facts]


def test_a_pass_with_an_older_reference_does_not_place_the_break():
    old, new = ({"basis": "reference", "helpers": [f"onnx {version}"]} for version in ("1.17", "1.18"))
    runs = [("pass", old), ("pass", new), ("mismatch", new), ("pass", old)]
    assert meanings(Case(), *runs) == ["NOT_RUN", "PASS", "BUG", "PASS"]


@pytest.mark.parametrize(("basis", "later"), [("reference", "OTHER_FAILURE"), ("assertions", "BUG")])
def test_a_reference_that_agrees_with_the_reporters_release_cannot_show_the_bug(basis, later):
    case, checks = Case(found="digest", known_bad=Revision(position=0)), {"basis": basis}
    assert meanings(case, ("pass", checks), ("mismatch", checks)) == ["PASS", later]
    assert meanings(case, ("mismatch", checks), ("mismatch", checks)) == ["BUG", "BUG"]
