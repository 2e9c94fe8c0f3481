"""Real PostgreSQL, Redis and S3 servers on loopback, for one test run."""

import itertools
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import psutil
import psycopg
import pytest
import redis


def _own_ports():
    """Below 32768, where the kernel gives none to a connection, and a separate range for each of xdist's workers."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    ports = range(12000 + worker % 20 * 1000, 13000 + worker % 20 * 1000)
    return itertools.cycle(random.Random(os.getpid()).sample(ports, len(ports)))


PORTS = _own_ports()


def free_port():
    """It stays free while its server starts, or is down for a while."""
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", next(PORTS))) as listener:
            return listener.getsockname()[1]


def find_program(name):
    """Missing, it is a skip on a laptop and a failure in CI."""
    debian = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    found = shutil.which(name) or (debian and str(debian[-1]))
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed.")
    return found


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "Waited in vain."
        time.sleep(0.1)
    return result


class Server:
    """Can be killed and started again on the same port and data."""

    stop_signal = signal.SIGTERM

    def __init__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="allclose-server-"))
        self.options = {"cwd": self.folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.process.send_signal(self.stop_signal)
        self.process.wait()
        shutil.rmtree(self.folder)

    def start(self):
        self.process = subprocess.Popen(self.command(), **self.options)
        wait_until(self._is_ready)

    def kill(self):
        family = psutil.Process(self.process.pid).children(recursive=True)
        self.process.kill()
        self.process.wait()
        for child in family:
            with suppress(psutil.NoSuchProcess):
                child.kill()

    def _is_ready(self):
        if self.process.poll() is not None:  # the one before it had not quite gone
            self.process = subprocess.Popen(self.command(), **self.options)
        with suppress(psycopg.OperationalError, redis.RedisError):
            self.connect().close()
            return True
        return False


class Postgres(Server):
    stop_signal = signal.SIGQUIT

    def __init__(self, durable=True):
        self.program, initdb = find_program("postgres"), find_program("initdb")
        super().__init__()
        self.durable = durable
        self.url = f"postgresql://allclose@127.0.0.1:{self.port}/postgres"
        if os.geteuid() == 0:  # it refuses to run as root
            shutil.chown(self.folder, "nobody")
            self.options["user"] = "nobody"
        setup = ["--no-sync", "--auth=trust", "--username=allclose", "--encoding=UTF8", "--locale=C", "data"]
        subprocess.run([initdb, *setup], check=True, **self.options)

    def command(self):
        return [
            self.program,
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            str(self.port),
            "-k",
            "",
            *["-F"] * (not self.durable),
        ]

    def connect(self):
        return psycopg.connect(self.url, autocommit=True, connect_timeout=2)


class Redis(Server):
    def __init__(self):
        self.program = find_program("redis-server")
        super().__init__()
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def command(self):
        return [self.program, "--bind", "127.0.0.1", "--port", str(self.port), "--appendonly", "yes", "--save", ""]

    def connect(self):
        client = redis.Redis.from_url(self.url)
        client.ping()
        return client


class TlsRedis(Redis):
    """Its certificate is for 127.0.0.1 alone, from an authority of its own that `url` names."""

    def __init__(self):
        super().__init__()
        self.authority = self.folder / "authority.pem"
        self.url = f"rediss://127.0.0.1:{self.port}/0?ssl_ca_certs={self.authority}"
        self._certify("authority", "-addext", "keyUsage=critical,keyCertSign")
        leaf = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
        self._certify("redis", "-CA", "authority.pem", "-CAkey", "authority.key", *leaf)

    def command(self):
        files = ["--tls-cert-file", "redis.pem", "--tls-key-file", "redis.key", "--tls-auth-clients", "no"]
        return [*super().command(), "--port", "0", "--tls-port", str(self.port), *files]

    def _certify(self, name, *more):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-keyout", f"{name}.key"]
        request = [find_program("openssl"), "req", "-x509", "-subj", f"/CN={name}", "-out", f"{name}.pem"]
        subprocess.run([*request, *key, *more], check=True, **self.options)


class SocketRedis(Redis):
    """On a Unix socket alone, with a password that needs quoting. `url` names its database 3."""

    password = "made/up@pass"

    def __init__(self):
        super().__init__()
        self.socket = self.folder / "redis socket"
        self.url = f"redis+socket://:{quote(self.password, safe='')}@{quote(str(self.socket))}?virtual_host=3"

    def command(self):
        return [*super().command(), "--port", "0", "--unixsocket", self.socket, "--requirepass", self.password]

    def connect(self):
        client = redis.Redis.from_url(f"unix://{quote(str(self.socket))}", password=self.password, db=3)
        client.ping()
        return client


class S3(Server):
    """SeaweedFS with one bucket, which only these made-up keys open. `variables` make it Allclose's store."""

    stop_signal = signal.SIGKILL
    bucket, access_key, secret_key = "allclose", "made-up-access-key", "made-up-secret-key"

    def __init__(self):
        self.program = find_program("weed")
        super().__init__()
        self.options["env"] = {**os.environ, "TMPDIR": str(self.folder)}  # for its logs
        self.url = f"http://127.0.0.1:{self.port}"
        self.variables = {
            "ALLCLOSE_STORE": f"s3://{self.bucket}/team",
            "ALLCLOSE_S3_ENDPOINT": self.url,
            "ALLCLOSE_S3_ACCESS_KEY": self.access_key,
            "ALLCLOSE_S3_SECRET_KEY": self.secret_key,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        keys = [{"accessKey": self.access_key, "secretKey": self.secret_key}]
        identity = {"name": "tests", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        ports = ["master.port", "volume.port", "filer.port"]
        self.ports = {name: free_port() for name in (*ports, *(f"{port}.grpc" for port in (*ports, "s3.port")))}

    def __exit__(self, *_):
        super().__exit__()
        for name, port in self.ports.items():  # no flag moves these
            Path(f"/tmp/seaweedfs-{name.partition('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)

    def command(self):
        return [
            *(self.program, "server", "-dir=.", "-ip=127.0.0.1", "-master.telemetry=false", "-volume.max=100"),
            *("-master.raftHashicorp", "-master.electionTimeout=1s"),  # or the first write waits 15 s for a leader
            *("-s3", f"-s3.port={self.port}", "-s3.config=s3.json", "-s3.port.iceberg=0"),
            *(f"-{part}.localSocket={self.folder}/{part}.sock" for part in ("filer", "s3")),
            *(f"-{name}={port}" for name, port in self.ports.items()),
        ]

    def connect(self):
        import boto3
        from botocore.config import Config

        keys = {"aws_access_key_id": self.access_key, "aws_secret_access_key": self.secret_key}
        once = Config(retries={"total_max_attempts": 1}, proxies={})
        return boto3.resource("s3", endpoint_url=self.url, config=once, **keys).Bucket(self.bucket)

    def _is_ready(self):
        assert self.process.poll() is None, "SeaweedFS has ended."
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            if (bucket := self.connect()).creation_date is None:
                bucket.create()
            return True
        return False
