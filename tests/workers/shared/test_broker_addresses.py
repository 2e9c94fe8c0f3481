"""Celery and redis-py spell an address differently. Whichever is given, both must reach the same database."""

from collections import Counter
from urllib.parse import quote

import pytest
from kombu import pools

from tests.servers import SocketRedis, free_port
from tracker.jobs.dispatch import Dispatcher
from tracker.ops.doctor.findings import quoted
from tracker.ops.doctor.server import check_broker
from workers.protocol import queue_name
from workers.shared.broker import connect
from workers.shared.errors import SettingError

PASSWORD = quote(SocketRedis.password, safe="")


class TwoWayRedis(SocketRedis):
    def command(self):
        return [*super().command(), "--port", str(self.port)]


@pytest.fixture(scope="module")
def server():
    with TwoWayRedis() as server:
        yield server


@pytest.mark.parametrize(
    "spelling",
    [
        "redis+socket://:{password}@{socket}?virtual_host=3",
        "redis+socket://:{password}@{socket}?db=3",
        "redis+socket://default:{password}@{socket}?db=3",
        "redis+socket://{socket}?db=3&password={password}",
        "unix://{socket}?db=3&username=default&password={password}",
        "redis://:{password}@127.0.0.1:{port}/3",
        "redis://127.0.0.1:{port}?db=3&password={password}",
    ],
)
def test_every_spelling_leads_every_part_to_one_database(server, spelling, client, db, settings):
    pools.reset()
    server.connect().flushall()
    url = settings.REDIS_URL = spelling.format(password=PASSWORD, socket=quote(str(server.socket)), port=server.port)
    assert (client.get("/healthz").status_code, check_broker().level) == (200, "ok")
    Dispatcher(url)._send(1, 1, Counter())
    assert server.connect().llen(queue_name(1)) == connect(url).llen(queue_name(1)) == 1
    assert quoted(f"wrong: {PASSWORD}") == "wrong: ***."


@pytest.mark.parametrize(
    "spelling",
    [
        "redis+socket://:hunter2@relative{socket}",
        "redis+socket://:hunter2@",
        "redis+socket://:hunter2@{socket}?db=three",
        "redis+socket://:hunter2@{socket}?db=1&virtual_host=2",
        "redis+socket://:hunter2@{socket}?colour=red",
        "redis://:hunter2@127.0.0.1:{port}/three",
        "http://:hunter2@127.0.0.1:{port}/0",
    ],
)
def test_an_address_that_cannot_work_is_refused_at_the_start(spelling, tmp_path, db, settings):
    url = settings.REDIS_URL = spelling.format(socket=tmp_path / "socket", port=free_port())
    with pytest.raises(SettingError, match="REDIS_URL") as refusal:
        Dispatcher(url)
    assert check_broker().remedy == str(refusal.value) and "hunter2" not in str(refusal.value)
