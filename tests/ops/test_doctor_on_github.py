import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.integrations.conftest import github  # noqa: F401
from tests.integrations.schemas import shaped
from tracker.models import Project
from tracker.ops.doctor.github import check_github

ROLES = ("pull", "triage", "push", "maintain", "admin")


@pytest.fixture
def examine(github, transactional_db, monkeypatch):  # noqa: F811
    """Tells the fake what the credentials may do in acme/kernels, and gives the one finding about that."""
    project = Project.objects.create(name="kernels", kind=Project.Kind.GIT, github_repository="acme/kernels")
    usual = github._answer

    def run(mode, role="triage", scopes="repo", app_issues="write", **repository):
        def answer(method, path, *rest):
            status, data, headers = usual(method, path, *rest)
            if path == "/repos/acme/kernels" and status == 404:
                roles = {name: name in ("pull", role) for name in ROLES}
                classic = {} if scopes is None else {"X-OAuth-Scopes": scopes}
                return 200, shaped("FullRepository", permissions=roles, **repository), classic
            if path.endswith("/installation"):
                data = shaped("Installation", id=34, permissions={"issues": app_issues})
            return status, data, headers

        monkeypatch.setattr(github, "_answer", answer)
        Project.objects.filter(pk=project.pk).update(mode=mode)
        [finding] = check_github()
        assert github.writes() == []
        return f"{finding.level}: {finding.text} {finding.remedy}"

    return run


def test_a_token_is_held_to_what_the_mode_asks(examine):
    for mode, rights, level, words in [
        ("close", {}, "ok", "may do so"),
        ("close", {"scopes": "gist, public_repo"}, "ok", "may do so"),
        ("comment", {"role": "pull"}, "ok", "may do so"),
        ("dry-run", {"role": "pull", "scopes": ""}, "ok", "nothing is sent"),
        ("close", {"role": "pull"}, "broken", "the triage role"),
        ("comment", {"scopes": "gist"}, "broken", "the scope public_repo"),
        ("comment", {"scopes": "public_repo", "private": True}, "broken", "the scope repo"),
        ("comment", {"archived": True}, "broken", "Unarchive"),
        ("close", {"scopes": None}, "unchecked", "fine-grained"),
    ]:
        said = examine(mode, **rights)
        assert said.startswith(level) and words in said, (mode, rights)


def test_checking_pull_requests_takes_the_right_to_set_a_status(examine):
    Project.objects.update(check_pull_requests=True)
    assert "the write role" in examine("comment")
    assert examine("comment", role="push").startswith("ok") and examine("dry-run").startswith("ok")


def test_a_link_that_gets_no_writes_is_told_of_and_needs_no_right_to_write(github, transactional_db, settings):  # noqa: F811
    settings.GITHUB_TOKEN = settings.GITHUB_API = ""
    project = Project.objects.create(name="kernels", kind=Project.Kind.GIT, mode="close")
    project.issues.create(number=1, upstream_repository="other/library", upstream_number=5)
    unsynced, unnamed = check_github()
    assert (unsynced.level, unnamed.level) == ("warning", "warning")
    assert "allclose issue link kernels 1 other/library#5" in unnamed.remedy
    project.issues.update(linked_by_maintainer=True)
    assert [finding.level for finding in check_github()] == ["broken"]


def test_an_app_needs_write_access_to_issues(examine, github, settings):  # noqa: F811
    key = rsa.generate_private_key(65537, 2048)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    github.app_key, settings.GITHUB_TOKEN, settings.GITHUB_APP_ID = key.public_key(), "", "12"
    settings.GITHUB_APP_KEY = "/nowhere/key.pem"
    assert "ALLCLOSE_GITHUB_APP_KEY" in examine("close")
    settings.GITHUB_APP_KEY = key.private_bytes(*form).decode()
    assert examine("close").startswith("ok: The mode is close, and the App")
    assert "Give the App write access" in examine("close", app_issues="read")
    Project.objects.update(check_pull_requests=True)
    assert "pull requests and commit statuses" in examine("close")


def test_what_keeps_github_from_being_read_is_told_apart(examine, github, settings):  # noqa: F811
    github.fail("GET /repos/acme/kernels/issues", 403, message="Resource not accessible")
    assert examine("dry-run").startswith("broken: It cannot be read")
    settings.GITHUB_TOKEN = "revoked-token"
    said = examine("dry-run")
    assert "Bad credentials" in said and "ALLCLOSE_GITHUB_TOKEN" in said and "revoked-token" not in said
    settings.GITHUB_TOKEN = ""
    assert examine("close").startswith("broken: The mode is close, with no credentials. Set ALLCLOSE_GITHUB_TOKEN")
