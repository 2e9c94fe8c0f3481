import hashlib
import hmac
import json
from urllib.parse import urlencode

import pytest
from django.utils import timezone

from tests.integrations.schemas import shaped
from tracker.integrations.github.client import Client
from tracker.integrations.github.polling import Poller, pulls_step
from tracker.integrations.github.webhooks import is_signed
from tracker.models import Project, Trial

SECRET = "It's a Secret to Everybody"


@pytest.fixture
def deliver(client, settings):
    settings.GITHUB_WEBHOOK_SECRET = SECRET

    def post(event, payload, secret=SECRET, form=False):
        body = urlencode({"payload": json.dumps(payload)}) if form else json.dumps(payload)
        signature = "sha256=" + hmac.new(secret.encode(), body.encode(), hashlib.sha256).hexdigest()
        kind = "application/x-www-form-urlencoded" if form else "application/json"
        headers = {"X-GitHub-Event": event, "X-Hub-Signature-256": signature}
        return client.post("/webhooks/github/", body, kind, headers=headers).status_code

    return post


def push(ref="refs/heads/main", name="Acme/kernels", **details):
    return shaped("WebhookPush", ref=ref, repository=shaped("WebhookPushPropRepository", full_name=name), **details)


def test_githubs_own_signature_example(settings):
    settings.GITHUB_WEBHOOK_SECRET = SECRET
    assert is_signed(b"Hello, World!", "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17")
    assert not is_signed(b"Hello, World!", "sha256=é")


def test_only_a_signed_push_to_the_branch_or_a_tag_makes_a_poll_due(tracked, deliver, settings):
    assert deliver("push", push(), secret="guess") == 403
    assert (deliver("ping", {}), deliver("push", [1]), deliver("push", {})) == (200, 400, 202)
    for other in (push("refs/notes/main"), push("refs/heads/next"), push(name="acme/other"), push(deleted=True)):
        assert deliver("push", other) == 202
    assert Project.objects.get().polled_at
    for form in (False, True):
        Project.objects.update(polled_at=timezone.now())
        assert (deliver("push", push(), form=form), Project.objects.get().polled_at) == (202, None)
    Project.objects.update(polled_at=timezone.now())
    assert (deliver("push", push("refs/tags/v1", deleted=True)), Project.objects.get().polled_at) == (202, None)
    settings.GITHUB_WEBHOOK_SECRET = ""
    assert deliver("push", push(), secret="") == 403


def test_a_delivery_makes_us_read_the_issue_and_is_not_itself_believed(github, linked, deliver):
    payload = {"action": "closed", "repository": {"full_name": "acme/kernels"}, "issue": linked.upstream.as_issue()}
    linked.upstream.comment("maintainer", "/allclose hold")
    with Client() as client:
        Poller(client).step()
        assert not linked.issue.held
        for event in ("issue_comment", "issue_comment", "issues"):
            assert deliver(event, payload) == 202
            Poller(client).step()
    assert (linked.issue.held, linked.issue.upstream_state) == (True, "open")
    assert linked.issue.events.filter(text="Put on hold", actor="maintainer").count() == 1


@pytest.mark.slow
def test_a_delivery_shortens_the_wait_for_a_check_and_for_a_command(checked, deliver):
    pull, repository = checked.open(fork="stranger"), {"full_name": "Acme/kernels"}
    with Client() as client:
        pulls_step(client)
        assert not Trial.objects.exists()
        deliver("pull_request", {"repository": repository, "pull_request": pull.as_pull()})
        pulls_step(client)
        pull.comment("maintainer", f"/allclose approve {pull.head}")
        pulls_step(client)
        assert Trial.objects.get().state == "waiting"
        deliver("issue_comment", {"repository": repository, "issue": pull.as_issue()})
        pulls_step(client)
    assert Trial.objects.get().state == "running"
