import re

from tests.support import GOOD
from tests.web.world import Visitor, filled_in
from tracker.models import Person, Project, Token


def secret_in(response):
    return re.search(r"<pre>(.*?)</pre>", response.text)[1]


def test_a_project_and_its_environments_are_set_up_without_the_shell(maintainer, repository):
    repository.commit(GOOD)
    assert "Add a project" in maintainer.read("/")
    new = {"name": "kernels", "kind": "git", "build_command": "make\r\nmake install"}
    assert "Cannot read" in maintainer.is_refused("/settings/new-project/save/", **new, location="/no/such/repository")
    maintainer.does("/settings/new-project/save/", **new, location=repository.path)
    project = Project.objects.get()
    assert (project.build_command, project.revisions.count()) == ("make\nmake install", 1)

    add = "/settings/projects/kernels/environments/"
    assert "KEY=VALUE" in maintainer.is_refused(add, name="gpu", backend="tvm", variables="oops")
    maintainer.does(add, name="gpu", backend="acme-npu", variables="A=1\r\nB=x=y", options="ep.level=0")
    gpu = project.environments.get(name="gpu")
    edit = f"/settings/environments/{gpu.pk}/"
    maintainer.does(edit, **filled_in(maintainer.read("/settings/projects/kernels/"), edit, retired="on"))
    gpu.refresh_from_db()
    assert (gpu.variables, gpu.options, gpu.retired) == ({"A": "1", "B": "x=y"}, {"ep.level": "0"}, True)


def test_two_maintainers_saving_one_form_both_keep_their_change(world, maintainer):
    page, save = maintainer.read("/settings/projects/kernels/"), "/settings/projects/kernels/save/"
    maintainer.does(save, **filled_in(page, save, mode="close", test_paths="qa/*\nchecks/*", base_streak="19"))
    maintainer.does(save, **filled_in(page, save, webhook_url="https://hooks.invalid/1"))
    project = Project.objects.get()
    assert (project.mode, project.test_paths, project.base_streak) == ("close", ["qa/*", "checks/*"], 19)
    assert project.webhook_url == "https://hooks.invalid/1"


def test_a_new_person_gets_a_link_and_their_role(maintainer):
    link = secret_in(maintainer.does("/settings/people/add/", name="ada", role=Person.Role.TRIAGER))
    ada = Visitor()
    ada.follows(link.removeprefix("http://testserver"))
    assert (ada.get("/new/").status_code, ada.get("/settings/people/").status_code) == (200, 403)
    assert "already" in maintainer.is_refused("/settings/people/add/", name="Ada", role=1)


def test_the_last_maintainer_stays(maintainer):
    me = f"/settings/people/{maintainer.person.pk}/"
    assert "must be a maintainer" in maintainer.is_refused(me + "role/", role=1)
    assert "must be a maintainer" in maintainer.is_refused(me + "deactivate/")
    assert maintainer.get("/settings/people/").status_code == 200


def test_a_token_is_shown_once_and_only_its_owner_or_a_maintainer_revokes_it(viewer, triager, maintainer):
    secret = secret_in(viewer.does("/settings/tokens/api/", name="nightly"))
    internal, _ = Token.issue(Token.Kind.RUNNER)
    revoke = f"/settings/tokens/{Token.find(Token.Kind.API, secret).pk}/revoke/"
    assert secret not in viewer.read("/settings/tokens/")
    assert "nightly" not in triager.read("/settings/tokens/")
    assert triager.send(revoke).status_code == 404
    assert maintainer.send(f"/settings/tokens/{internal.pk}/revoke/").status_code == 404
    maintainer.does(revoke)
    assert Token.find(Token.Kind.API, secret) is None
