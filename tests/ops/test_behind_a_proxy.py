import re
import subprocess
import sys

import httpx
import pytest

from tests.ops.make_fixture import ROOT
from tests.servers import free_port
from tracker.base.errors import UserError
from tracker.base.variables import proxy_address, site_address, whole_number

HOST = "allclose.example.com"
SITE = f"https://{HOST}"
# The checks connect to neither.
TEAM = {"DATABASE_URL": "postgresql://allclose@127.0.0.1/allclose", "REDIS_URL": "redis://127.0.0.1/0"}
FORWARDED = {"Host": HOST, "X-Forwarded-Proto": "https", "X-Forwarded-For": "192.0.2.1"}


def check_deploy(allclose, **variables):
    given = allclose.variables | TEAM | variables
    given.pop("DJANGO_SETTINGS_MODULE", None)
    command = [sys.executable, "manage.py", "check", "--deploy", "--fail-level", "WARNING"]
    done = subprocess.run(command, env=given, cwd=ROOT, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


@pytest.fixture
def serve(allclose):
    """Gives a client of the real server, which is what a proxy would be, and the path that signs in."""
    started = []

    def start(**variables):
        allclose.variables.update(variables, ALLCLOSE_URL=SITE)
        started.append(server := allclose.start("serve", "--port", port := free_port()))
        [path] = re.findall(f"{SITE}(/\\S+)", server.stdout.readline())
        return httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False), path

    yield start
    for server in started:
        server.terminate()
        server.communicate()


@pytest.mark.slow
def test_the_deployment_checks_are_clean_behind_a_tls_proxy(allclose):
    assert check_deploy(allclose, ALLCLOSE_URL=SITE) == (0, "System check identified no issues (1 silenced).\n")


@pytest.mark.slow
def test_they_excuse_plain_http_on_loopback_and_nowhere_else(allclose):
    assert check_deploy(allclose)[0] == 0
    assert check_deploy(allclose, ALLCLOSE_URL="http://localhost:8000", ALLCLOSE_HOSTS="server")[0] == 0
    for variables in ({"ALLCLOSE_URL": f"http://{HOST}"}, {"ALLCLOSE_HOSTS": HOST}):
        status, said = check_deploy(allclose, **variables)
        assert status == 1 and "security.W008" in said


@pytest.mark.slow
def test_people_keep_to_https_and_machines_need_not(serve):
    client, sign_in = serve()
    with client:
        assert client.get("/issues/", headers={"Host": HOST}).headers["Location"] == f"{SITE}/issues/"
        assert [client.get(path).status_code for path in ("/healthz", "/metrics")] == [200, 401]
        assert client.post("/api/runner/heartbeat").status_code == 401

        cookies = {}
        for method, path in [("GET", sign_in), ("POST", f"{sign_in}use/"), ("GET", "/issues/")]:
            proof = {"Origin": SITE, "X-CSRFToken": cookies["csrftoken"]} if method == "POST" else {}
            headers = FORWARDED | proof | {"Cookie": "; ".join(map("=".join, cookies.items()))}
            response = client.request(method, path, headers=headers)
            assert all("Secure" in cookie for cookie in response.headers.get_list("Set-Cookie"))
            cookies |= response.cookies
        assert response.status_code == 200 and "max-age=31536000" in response.headers["Strict-Transport-Security"]

        form = {"name": "Mine", "query": "state=open", "csrfmiddlewaretoken": cookies["csrftoken"]}
        signed_in = FORWARDED | {"Cookie": "; ".join(map("=".join, cookies.items())), "HX-Request": "true"}
        for origin, status in [("https://elsewhere.example.com", 403), (SITE, 200)]:
            assert client.post("/views/", data=form, headers=signed_in | {"Origin": origin}).status_code == status


@pytest.mark.slow
def test_a_proxy_that_is_not_trusted_gets_advice_and_no_redirect_loop(serve):
    client, sign_in = serve(ALLCLOSE_PROXY="192.0.2.7")
    with client:
        response = client.get(sign_in, headers=FORWARDED)
    assert response.status_code == 400
    assert "If 127.0.0.1 is your TLS proxy, set ALLCLOSE_PROXY" in response.text


def test_a_mistaken_setting_is_named(monkeypatch):
    for name, value, read in [
        ("ALLCLOSE_URL", HOST, site_address),
        ("ALLCLOSE_URL", "https://[::1", site_address),
        ("ALLCLOSE_PROXY", "nginx", lambda: proxy_address("")),
        ("ALLCLOSE_HSTS_SECONDS", "-1", lambda: whole_number("ALLCLOSE_HSTS_SECONDS", 0, 10)),
    ]:
        monkeypatch.setenv(name, value)
        with pytest.raises(UserError, match=name):
            read()


def test_an_unknown_host_is_logged_in_one_line_with_the_variable_to_set(client, caplog):
    assert client.get("/healthz", headers={"Host": HOST}).status_code == 400
    assert caplog.text.count("\n") == 1 and f"add '{HOST}' to ALLCLOSE_HOSTS" in caplog.text
