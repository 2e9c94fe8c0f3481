import socket
import time
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from prometheus_client.parser import text_string_to_metric_families
from waitress.trigger import trigger

from tests.support import BAD, GOOD, reasons
from tracker.base.errors import UserError
from tracker.issues.people import first_maintainer
from tracker.issues.projects import update_environment, update_project
from tracker.jobs.fleet import queues
from tracker.models import Project, Runner, Token
from tracker.ops.doctor import runners
from tracker.policy.trend import Variation, variation
from tracker.review.issue import review_issue
from tracker.server.http import http_server


@pytest.fixture
def environment(repository, track):
    repository.commit(BAD)
    tracked = track()
    review_issue(tracked.add().issue_id)
    return tracked.project.environments.get()


def bearer(kind, **fields):
    return {"Authorization": f"Bearer {Token.issue(kind, **fields)[1]}"}


def beat(client, **fields):
    body = {
        "runner": "box",
        "environments": ["kernels/local"],
        "slots": 4,
        "confinement": {"method": "landlock"},
        **fields,
    }
    return client.post("/api/runner/heartbeat", body, "application/json", headers=bearer(Token.Kind.RUNNER))


def test_an_environment_says_when_nothing_can_run_there(client, environment):
    assert [(queue.waiting, queue.trouble) for queue in queues()] == [(1, "no live runner")]
    assert beat(client).json() == {"environments": {"kernels/local": environment.pk}}
    assert [(queue.slots, queue.trouble) for queue in queues()] == [(4, "")]
    beat(client, out_of_service={environment.pk: "No device"})
    assert [(queue.slots, queue.trouble) for queue in queues()] == [(0, "box is out of service: No device")]
    Runner.objects.update(seen_at="2020-01-01T00:00Z")
    assert queues()[0].trouble == "no live runner"


def test_a_runner_at_work_outlives_a_rename_and_a_deletion(client, environment):
    spare = environment.project.environments.create(name="spare")
    names = ["kernels/local", "kernels/spare"]
    assigned = beat(client, environments=names).json()["environments"]
    update_project(environment.project, name="core")
    update_environment(environment, name="cpu")
    assert beat(client, environments=names, assigned=assigned).json()["environments"] == assigned
    assert "no environment 'kernels/local'" in beat(client, environments=names).json()["detail"]
    spare.delete()
    assert beat(client, environments=names, assigned=assigned).json() == {"environments": {names[0]: environment.pk}}
    assert [(queue.slots, queue.trouble) for queue in queues()] == [(4, "")]
    assert "was deleted" in beat(client, environments=names[1:], assigned=assigned).json()["detail"]

    body = {"runner": "stranger", "environments": names[:1], "assigned": assigned, "slots": 1}
    headers = bearer(Token.Kind.RUNNER, project=Project.objects.create(name="other", kind="git"))
    assert client.post("/api/runner/heartbeat", body, "application/json", headers=headers).status_code == 404


def test_the_page_shows_queues_and_why_a_runner_is_out(client, environment):
    client.force_login(first_maintainer())
    assert "No live runner" in client.get("/runners/").text
    beat(client, out_of_service={environment.pk: "No <device>"})
    assert "Out of service: No &lt;device&gt;" in client.get("/runners/").text


def claim(client, environment, **fields):
    body = {"runner": "box", "environment": environment.pk, **fields}
    return client.post("/api/runner/claim", body, "application/json", headers=bearer(Token.Kind.RUNNER)).status_code


def test_the_page_and_the_doctor_say_what_confinement_is_in_force(client, environment, settings):
    client.force_login(first_maintainer())
    settings.REDIS_URL = "redis://127.0.0.1"
    able, unable = {"method": "namespaces"}, {"problem": "too old"}
    for kernel, sandbox, words, level in [
        (able, "", "Confined by namespaces", "ok"),
        (able, "none", "Not confined, by --sandbox none", "warning"),
        (able, "bwrap", "Its own sandbox line; builds are confined by namespaces", "ok"),
        (unable, "bwrap", "Its own sandbox line; builds are not confined", "warning"),
        (unable, "", "Nothing runs, since the kernel cannot confine", "broken"),
    ]:
        update_environment(environment, sandbox=sandbox)
        beat(client, confinement=kernel)
        [finding] = runners.check_confinement()
        assert words in client.get("/runners/").text and words in finding.text and finding.level == level


@pytest.mark.parametrize("need", ["script", "packages"])
def test_a_runner_that_is_too_old_gets_no_script_and_no_job_with_packages(client, repository, track, need):
    repository.commit(BAD)
    tracked = track()
    review_issue(tracked.add(script="print(False)" if need == "script" else None).issue_id)
    environment = tracked.project.environments.get()
    update_environment(environment, packages=["scipy"] if need == "packages" else [])
    beat(client)
    assert claim(client, environment) == 204 and "too old to run scripts" in queues()[0].trouble
    beat(client, installs_packages=True)
    assert claim(client, environment, installs_packages=True) == 200 and queues()[0].trouble == ""


@pytest.mark.parametrize("setting", ["build_variables", "variables"])
def test_a_runner_that_would_build_without_the_variables_gets_no_job(client, environment, setting):
    update_project(environment.project, build_command="make")
    beat(client)
    update_environment(environment, **{setting: {"CXXFLAGS": "-ffast-math"}})
    assert claim(client, environment) == 204
    beat(client)
    assert "too old to give builds their variables" in queues()[0].trouble
    beat(client, sets_build_variables=True)
    assert claim(client, environment, sets_build_variables=True) == 200 and queues()[0].trouble == ""


def test_a_runner_that_cannot_confine_leaves_the_jobs_to_others(client, environment):
    beat(client, confinement=None)
    assert claim(client, environment) == 204 and "too old to confine" in queues()[0].trouble
    beat(client, confinement={"problem": "no Landlock"})
    assert claim(client, environment, unconfined_only=True) == 204 and "--sandbox none" in queues()[0].trouble
    update_environment(environment, sandbox="none")
    beat(client, confinement={"problem": "no Landlock"})
    assert claim(client, environment, unconfined_only=True) == 200 and queues()[0].trouble == ""


def test_an_unknown_environment_is_named(client, environment):
    response = beat(client, environments=["kernels/h100"])
    assert (response.status_code, "'kernels/h100'" in response.json()["detail"]) == (404, True)


def test_metrics_need_a_token_and_show_the_queues(client, environment):
    assert client.get("/metrics").status_code == 401
    text = client.get("/metrics", headers=bearer(Token.Kind.API, person=first_maintainer())).text
    values = {s.name: s.value for family in text_string_to_metric_families(text) for s in family.samples}
    assert (values["allclose_jobs_waiting"], values["allclose_live_slots"], values["allclose_issues"]) == (1, 0, 1)


def test_healthz_tells_of_a_broker_that_is_down(client, db, settings, tmp_path):
    assert client.get("/healthz").json() == {"database": "up", "broker": "up"}
    settings.REDIS_URL = f"unix://{tmp_path}/nothing"
    response = client.get("/healthz")
    assert (response.status_code, response.json()["broker"]) == (503, "down")


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ([(1, "a"), (1, "a"), (2, "a")], Variation.STEADY),
        ([(1, "a"), (1, "a"), (2, "b"), (2, "b")], Variation.INPUT),
        ([(1, "a"), (1, "b"), (2, "a")], Variation.DEVICE),
        ([(1, "a"), (2, "b")], Variation.UNKNOWN),
    ],
)
def test_seeds_and_repeats_tell_the_input_from_the_device(results, expected):
    assert variation(results) is expected


@pytest.mark.slow
def test_repeats_of_one_lucky_seed_are_no_streak(repository, track):
    bad = repository.commit(BAD)
    head = repository.commit(f"[ $ALLCLOSE_SEED = 7 ] && {GOOD} && exit 0; {BAD}")
    tracked = track()
    tracked.add()
    tracked.verify(head, seeds=12 * [7])
    assert reasons(tracked.verify(bad, seeds=range(12))) == ["checking"]
    assert reasons(tracked.verify()) == ["failing"]


def test_verify_does_not_wait_for_ever_on_jobs_that_nobody_takes(repository, track, monkeypatch):
    monkeypatch.setattr("tracker.server.foreground.SECONDS_TO_WAIT_FOR_A_RUNNER", 0)
    monkeypatch.setattr("tracker.jobs.claims.claim", lambda *_: None)
    repository.commit(BAD)
    tracked = track()
    tracked.add()
    with pytest.raises(UserError, match="The jobs of local stay queued"):
        tracked.verify()


def test_an_answer_to_head_leaves_the_connection_usable(transactional_db):
    with http_server() as url, closing(HTTPConnection(url.removeprefix("http://"))) as connection:
        for method, body in (("HEAD", b""), ("GET", b'{"database": "up", "broker": "up"}')):
            connection.request(method, "/healthz")
            assert connection.getresponse().read() == body


def test_the_server_stops_cleanly_when_its_loop_wakes_early(monkeypatch):
    pull = trigger._physical_pull

    def after_another_pull(self):
        pull(self)  # as a finished request does
        time.sleep(0.1)
        pull(self)

    monkeypatch.setattr(trigger, "_physical_pull", after_another_pull)
    with http_server() as url:
        address = urlsplit(url)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((address.hostname, address.port))
