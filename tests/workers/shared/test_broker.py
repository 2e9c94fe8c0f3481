"""rediss:// against a real Redis, in every place that connects."""

from collections import Counter

import pytest
from kombu import pools
from kombu.exceptions import OperationalError

from tests.servers import TlsRedis
from tests.workers.client.test_service import announce
from tests.workers.support import wait_until
from tracker.jobs.dispatch import Dispatcher
from tracker.ops.doctor.server import check_broker
from workers.client.celery_worker import WorkerGroup
from workers.client.service import serve
from workers.protocol import queue_name
from workers.shared.broker import make_app
from workers.shared.errors import SettingError

DISTRUST = "Redis's certificate does not verify"


@pytest.fixture(autouse=True)
def fresh_producers():
    """kombu keeps them by host and port, whatever their options for TLS."""
    pools.reset()


@pytest.fixture(scope="module")
def server():
    with TlsRedis() as server:
        yield server


@pytest.fixture(params=["unknown authority", "another name"])
def bad_url(server, request):
    server.connect().flushall()
    plain = server.url.partition("?")[0]
    return plain if request.param == "unknown authority" else server.url.replace("127.0.0.1", "localhost")


@pytest.mark.slow
@pytest.mark.parametrize("named_in", ["the address", "Celery's spelling", "SSL_CERT_FILE"])
def test_a_private_authority_serves_every_part(server, bench, client, db, settings, monkeypatch, named_in):
    url = server.url + "&ssl_cert_reqs=CERT_REQUIRED" * (named_in == "Celery's spelling")
    if named_in == "SSL_CERT_FILE":
        monkeypatch.setenv("SSL_CERT_FILE", str(server.authority))
        url = url.partition("?")[0]
    settings.REDIS_URL = url
    assert (client.get("/healthz").status_code, check_broker().level) == (200, "ok")
    bench.queue(job := bench.job("command", "true"))
    Dispatcher(url)._send(1, 1, Counter())
    (group := WorkerGroup(bench.runner, url)).serve(1)
    try:
        wait_until(lambda: job.id in bench.results)
    finally:
        group.stop()


def test_nothing_starts_or_is_healthy_on_a_bad_certificate(bad_url, bench, client, db, settings):
    settings.REDIS_URL = bad_url
    assert client.get("/healthz").json()["broker"] == "down"
    assert DISTRUST in check_broker().text and "ssl_ca_certs" in check_broker().remedy
    for start in (lambda: Dispatcher(bad_url), lambda: serve(bench.runner, bad_url, ["p/local"])):
        with pytest.raises(SettingError, match=DISTRUST):
            start()


@pytest.mark.slow
def test_celery_itself_neither_sends_nor_takes_a_message(server, bad_url, bench, caplog):
    with pytest.raises(OperationalError, match="certificate verify failed"):
        announce(bad_url)
    server.connect().lpush(queue_name(1), "a message")
    (group := WorkerGroup(bench.runner, bad_url)).serve(1)
    try:
        wait_until(lambda: DISTRUST in caplog.text)
    finally:
        group.stop()
    assert server.connect().llen(queue_name(1)) == 1


@pytest.mark.slow
def test_a_client_certificate_is_passed_on(settings):
    with TlsRedis() as server:
        server.connect().config_set("tls-ca-cert-file", str(server.authority), "tls-auth-clients", "yes")
        settings.REDIS_URL = server.url
        assert check_broker().level == "broken"
        settings.REDIS_URL += f"&ssl_certfile={server.folder}/redis.pem&ssl_keyfile={server.folder}/redis.key"
        assert check_broker().level == "ok"
        announce(settings.REDIS_URL)


@pytest.mark.slow
def test_a_bad_certificate_after_an_outage_is_told_of_too(bench, caplog):
    with TlsRedis() as server:
        url = server.url.partition("?")[0]
        server.kill()
        dispatcher = Dispatcher(url)
        (group := WorkerGroup(bench.runner, url)).serve(1)
        try:
            wait_until(lambda: "out of reach" in caplog.text)
            server.start()
            wait_until(lambda: DISTRUST in caplog.text)
            dispatcher._send(1, 1, Counter())
        finally:
            group.stop()
    assert caplog.text.count(DISTRUST) == 2


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("rediss://:hunter2@127.0.0.1:1/0?ssl_cert_reqs=none", "cannot turn off"),
        ("rediss://:hunter2@127.0.0.1:1/0?ssl_cert_reqs=CERT_OPTIONAL", "cannot turn off"),
        ("rediss://:hunter2@127.0.0.1:1/0?ssl_check_hostname=false", "cannot turn off"),
        ("rediss://:hunter2@127.0.0.1:1/0?ssl_ca_certs=/nowhere.pem", "/nowhere.pem"),
        ("redis://:hunter2@127.0.0.1:1/0?ssl_cert_reqs=none", "rediss://"),
        ("redis://127.0.0.1:1/0;rediss://:hunter2@127.0.0.1:2/0", "not a valid address"),
        ("rediss://:hunter2/@127.0.0.1:1/0", "not a valid address"),
    ],
)
def test_an_address_cannot_weaken_the_check(url, message, settings):
    with pytest.raises(SettingError, match=message) as refusal:
        make_app(url)
    settings.REDIS_URL = url
    assert check_broker().level == "broken" and "hunter2" not in f"{refusal.value} {check_broker()}"
