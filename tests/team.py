"""A team's Allclose as plain processes: the compose file's own commands, on real PostgreSQL and Redis."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import yaml

from tests.servers import Postgres, Redis, free_port, wait_until

COMPOSE = yaml.safe_load((Path(__file__).parents[1] / "docker/compose.yaml").read_text())["services"]
ALLCLOSE = [sys.executable, "-m", "tracker.cli"]


class Service:
    def __init__(self, arguments, variables, log):
        self.command, self.variables, self.log = [*ALLCLOSE, *arguments], variables, log
        self.start()

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command, env=self.variables, stdout=log, stderr=log)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        try:
            self.process.wait(20)
        except subprocess.TimeoutExpired:
            self.kill()


class Team(ExitStack):
    def __init__(self, folder, broker=Redis, backup=None, **variables):
        super().__init__()
        self.broker, self.backup = broker, backup
        self.folder, self.port, self.extra = folder, free_port(), variables
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        super().__enter__()
        self.parts = {"postgres": self.enter_context(Postgres()), "redis": self.enter_context(self.broker())}
        shared = {**os.environ, "REDIS_URL": self.parts["redis"].url, "ALLCLOSE_URL": self.url}
        home = {"ALLCLOSE_HOME": str(self.folder / "tracker"), "DATABASE_URL": self.parts["postgres"].url}
        self.variables = {**shared, **home, **self.extra}
        if self.backup:
            self.allclose("restore", self.backup)
        token = self.allclose("token", "add", "fleet", "--runner").strip()
        self.runner_variables = {**shared, "ALLCLOSE_RUNNER_TOKEN": token}
        return self

    def allclose(self, *arguments):
        return subprocess.check_output([*ALLCLOSE, *map(str, arguments)], env=self.variables, text=True)

    def issues(self, project):
        return json.loads(self.allclose("status", project, "--json"))["issues"]

    def query(self, sql):
        with self.parts["postgres"].connect() as connection:
            return connection.execute(sql).fetchall()

    def start_tracker(self, schedulers=1):
        local = {"0.0.0.0": "127.0.0.1", "8000": str(self.port)}
        for name in ("server", "scheduler"):
            self._start(name, [local.get(word, word) for word in COMPOSE[name]["command"]], self.variables)
        for number in range(2, schedulers + 1):
            self._start(f"scheduler-{number}", COMPOSE["scheduler"]["command"], self.variables)
        wait_until(self._is_healthy)

    def start_runner(self, name, environment):
        arguments = [re.sub(r"\$\{\w+_ENVIRONMENT.*", environment, word) for word in COMPOSE[name]["command"]]
        self._start(
            name, [*arguments, "--slots", "1"], {**self.runner_variables, "ALLCLOSE_HOME": str(self.folder / name)}
        )

    def restart_the_stopped(self):
        """As compose does. A service that loses its database in the moment of starting exits."""
        time.sleep(3)
        for part in self.parts.values():
            if part.process.poll() is not None:
                part.start()

    def _start(self, name, arguments, variables):
        self.parts[name] = Service(arguments, variables, self.folder / f"{name}.log")
        self.callback(self.parts[name].stop)

    def _is_healthy(self):
        server = self.parts["server"]
        assert server.process.poll() is None, server.log.read_text()
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/healthz", trust_env=False).is_success
        return False
