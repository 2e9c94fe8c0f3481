import pytest
from django.db import transaction
from django.test import Client
from django.urls import reverse

from tests.investigations.experiments.models import plant_experiment
from tests.investigations.sweeps.support import plant_draft
from tests.issues.uploads.support import UNKNOWN, upload
from tests.web.world import MARKUP, PASS, Visitor, wrong
from tracker.issues import people, reproducers, triage
from tracker.issues.cases import CaseOptions, edit_case
from tracker.models import Build, Environment, Person, Project, Run, SavedView
from tracker.web import urls

ROLES = [None, "viewer", "triager", "maintainer"]

# Written out apart from urls.py, so that a new or changed route must be thought about twice.
OPEN = "plotly harness sign-in sign-in-password sign-in-link sign-in-use sign-out"
READ = """overview runners issues issues-csv issue issue-chart issue-report case case-chart case-reproducer run
    run-reproducer project-revisions revision inbox project-compare project-compare-markdown
    project-conformance trial minimal
    case-advice project-creeping project-backlog project-backlog-markdown project-checks project-unmerged"""
OWN = "account account-password tokens token-api token-revoke view-save view-delete"
TRIAGE = """inbox-open inbox-add inbox-dismiss project-sweep draft-accept draft-dismiss issue-try minimal-track
    issues-change issues-undo new new-preview new-save issue-assign issue-prioritise issue-label issue-note
    issue-retitle issue-recheck issue-hold issue-rearm issue-waive issue-close issue-reopen issue-link issue-new-case
    case-add case-form case-edit case-recheck case-waive case-tolerance case-require case-move run-void run-accept
    project-compare-run import-start import-stop import-resume runtime-track check-start trial-cancel"""
MAINTAIN = """issue-approval issue-approve token-runner people person-add person-role person-invite person-deactivate
    projects project-new project-add project-settings project-update environment-add environment-update
    project-rename project-deletion project-delete environment-deletion environment-delete trial-approve
    project-approvals project-approve attachment runtime-add runtime-follow runtime-unfollow"""
LEVELS = {name: level for level, names in enumerate([OPEN, READ, OWN, TRIAGE, MAINTAIN]) for name in names.split()}
FIELDS = """assignee priority label text title was reason resolution of upstream case head name rtol atol to environment
    change value issue query project source role password username next command known_bad timeout location variables
    q page cases events chart by before after state sort operator number ref commit file drafts
    confirm replace listed start labels search failing runtime history"""


@pytest.fixture
def case(world):
    case = world.case(MARKUP, PASS, wrong(), title=MARKUP)
    case.issue.reports.create(text=MARKUP, digest="1", source=MARKUP)
    upload(world.project, f"{UNKNOWN}E   {MARKUP}\n", "1.5", name=MARKUP)
    plant_draft(world.project, MARKUP)
    plant_experiment(case.runs.last())
    world.project.environments.create(name="spare", retired=True)  # as the only one cannot be deleted
    case.issue.trials.create(project=case.issue.project, ref=MARKUP, revision=world.revisions[0], asked_by=MARKUP)
    return case


def paths(case, person):
    project = case.issue.project
    parts = {
        "project": project.name,
        "number": case.issue.number,
        "case": case.pk,
        "run": case.runs.last().pk,
        "report": case.issue.reports.get().pk,
        "group": project.inbox.get().pk,
        "draft": project.drafts.get().pk,
        "trial": case.issue.trials.get().pk,
        "experiment": case.experiments.get().pk,
        "attachment": case.reproducer.attachments.create(path="a.onnx", blob=case.reproducer.blob, size=4).pk,
        "name": "1.5",
        "secret": "unknown",
        "environment": project.environments.first().pk,
        "change": triage.change_many([case.issue], triage.Change.LABEL, MARKUP[:40], "tests").pk,
        "person": Person.objects.get_or_create(username="other")[0].pk,
        "view": SavedView.objects.create(person=person, name=MARKUP[:60]).pk,
        "token": people.add_api_token(person, MARKUP)[0].pk,
    }
    return {
        route.name: reverse(route.name, kwargs={name: parts[name] for name in route.pattern.converters})
        for route in urls.urlpatterns
    }


def ask(visitor, path, **fields):
    """By whichever method the route takes, leaving nothing changed."""
    cookies = {name: morsel.value for name, morsel in visitor.cookies.items()}
    with transaction.atomic():
        response = visitor.get(path, fields)
        if response.status_code == 405:
            response = visitor.send(path, **fields)
        transaction.set_rollback(True)
    visitor.cookies.load(cookies)
    return response


def pages_of(visitor, case):
    responses = {name: visitor.get(path) for name, path in paths(case, visitor.person).items() if LEVELS[name]}
    return {name: response for name, response in responses.items() if response.status_code == 200}


def test_every_route_has_its_role_written_down():
    assert sorted(route.name for route in urls.urlpatterns) == sorted(LEVELS)


@pytest.mark.parametrize(("role", "public"), [*((role, False) for role in ROLES), (None, True), ("viewer", True)])
@pytest.mark.slow
def test_each_role_reaches_what_it_may_and_nothing_more(case, settings, role, public):
    settings.PUBLIC = public
    Project.objects.update(public_logs=True)  # tests/masking has the public of a project that keeps them
    visitor = Visitor(role)
    level = ROLES.index(role) + 1 if role else int(public)
    for name, path in paths(case, visitor.person if role else people.first_maintainer()).items():
        if LEVELS[name]:
            response = ask(visitor, path)
            turned_away = response.status_code == 403 or response.get("Location", "").startswith("/sign-in/")
            assert turned_away == (LEVELS[name] > level), name
            assert turned_away or response.status_code in (200, 400), name
            assert response["Content-Security-Policy"].startswith("default-src 'self'")


@pytest.mark.parametrize("junk", ["\0", "9" * 30, "nan", "²"])
@pytest.mark.slow
def test_junk_in_any_field_is_never_a_server_error(case, maintainer, junk):
    for name, path in paths(case, maintainer.person).items():
        if LEVELS[name]:
            assert ask(maintainer, path, **dict.fromkeys(FIELDS.split(), junk)).status_code in (200, 400), name


@pytest.mark.parametrize("path", ["/projects/a%00/issues/1/", f"/runs/{'9' * 30}/", "/projects/kernels/revisions/%00/"])
def test_a_senseless_path_is_not_found(case, viewer, path):
    assert "There is no such page" in viewer.get(path).text


def test_a_form_from_another_site_is_refused(case, triager):
    stranger = Client(enforce_csrf_checks=True)
    stranger.force_login(triager.person)
    assert stranger.post(case.issue.get_absolute_url() + "hold/").status_code == 403


def test_markup_stays_text_on_every_page(case, maintainer):
    triage.note(case.issue, MARKUP + " [link](javascript:alert(3)) ![picture](https://example.invalid/a.png)", MARKUP)
    Run.objects.update(log=MARKUP, reason=MARKUP, fingerprint={MARKUP: MARKUP}, outputs=[{"name": MARKUP}])
    Run.objects.update(diagnosis="layout", diagnosis_text=MARKUP)
    case.issue.project.revisions.update(subject=MARKUP)
    pages = {name: page.text for name, page in pages_of(maintainer, case).items() if "html" in page["Content-Type"]}
    assert {"overview", "issues", "issue", "case", "run", "revision", "tokens"} <= pages.keys()
    for name, text in pages.items():
        assert "&lt;b&gt;bold" in text, name
        assert not any(live in text for live in ("<b>", "<img src=x", "<script>a", 'href="javascript', 'src="http')), (
            name
        )


@pytest.mark.parametrize(("role", "sees"), [("viewer", False), ("triager", False), ("maintainer", True)])
@pytest.mark.slow
def test_only_maintainers_see_secrets(world, case, role, sees):
    url = "https://bot:secret-password@git.invalid/kernels.git"
    leak = f"cloning {url} with secret-variable"
    edit_case(case, reproducers.from_command(leak), CaseOptions(), "tests")
    world.record(case, wrong() | {"log": leak, "fingerprint": {"path": leak}})
    Project.objects.update(kind="git", location=url, poll_error=f"Cannot read {url}", build_command="make secret-flag")
    Project.objects.update(webhook_url="https://hooks.invalid/secret-path")
    Environment.objects.update(variables={"KEY": "secret-variable"})
    Run.objects.update(reason=leak, diagnosis="layout", diagnosis_text=leak)
    where = {"revision": world.revisions[5], "environment": world.environments[0]}
    Build.objects.create(**where, succeeded=False, log=leak, finished_at=case.created_at)
    for texts in (case.issue.events, case.issue.blockers, case.issue.reports):
        texts.update(text=leak)

    everything = "".join(page.text for page in pages_of(Visitor(role), case).values())
    assert [f"secret-{kind}" in everything for kind in ("password", "variable", "flag", "path")] == [sees] * 4
    assert sees or "cloning https://git.invalid/kernels.git with $KEY" in everything
