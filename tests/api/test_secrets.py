from tests.api.test_every_route import READER, requests
from tests.api.world import Caller
from tracker.models import Project, Run, Token

CLONE_URL = "https://bot:secret-password@git.invalid/kernels.git"


def test_only_maintainers_read_secrets(world, settings):
    settings.PUBLIC = True
    Project.objects.update(public_logs=True)
    leak = f"cloning {CLONE_URL} with secret-variable"
    world.maintainer("PUT", f"cases/{world.case.pk}/reproducer", {"command": leak})
    world.maintainer("PATCH", "projects/kernels/environments/local", {"variables": {"KEY": "secret-variable"}})
    webhook = "https://hooks.invalid/secret-path"
    Project.objects.update(location=CLONE_URL, poll_error=leak, webhook_url=webhook, build_command="make K=secret-flag")
    Run.objects.update(log=leak, reason=leak, fingerprint={"libraries": [leak]}, outputs=[{"name": leak}])
    for texts in (world.issue.events, world.issue.blockers, world.issue.reports):
        texts.update(text=leak)
    world.run.revision.builds.update(log=leak)
    urls = [path.format(**values) for least, _, path, values, _ in requests(world) if least == READER]

    def all_read_by(caller):
        return "".join(caller.send("GET", url).content.decode() for url in urls)

    everything = all_read_by(world.maintainer)
    assert all(f"secret-{kind}" in everything for kind in ("password", "variable", "path", "flag"))
    world.anyone.client.force_login(world.people["maintainer"])  # a session counts for nothing
    for caller in (world.anyone, world.triager):
        text = all_read_by(caller)
        assert "secret-" not in text
        assert "cloning https://git.invalid/kernels.git with $KEY" in text


def test_a_token_is_kept_as_a_hash_follows_its_person_and_can_be_revoked(world):
    issued = world.triager("POST", "tokens", {"name": "ci"})
    assert issued["secret"] not in str(list(Token.objects.values()))
    script = Caller(issued["secret"])
    world.maintainer("PATCH", "people/triager", {"role": "viewer"})
    assert script("GET", "me") == {"name": "triager", "role": "viewer", "active": True}
    script("DELETE", f"tokens/{issued['token']['id']}")
    script.refused("GET", "me", status=401)
    world.maintainer("PATCH", "people/triager", {"active": False})
    world.triager.refused("GET", "issues", status=401)


def test_people_reach_only_their_own_tokens_and_views(world):
    assert [token["person"] for token in world.triager.items("tokens")] == ["triager"]
    world.triager.refused("DELETE", f"tokens/{world.people['viewer'].tokens.get().pk}", status=404)
    world.maintainer.refused("DELETE", f"views/{world.views['viewer'].pk}", status=404)
    runner = {"name": "gpu", "kind": "runner", "project": "kernels"}
    world.triager.refused("POST", "tokens", runner, status=403)
    assert Token.find(Token.Kind.RUNNER, world.maintainer("POST", "tokens", runner)["secret"]).project == world.project
