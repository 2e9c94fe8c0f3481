"""Sends logs to a server from CI's machine, and works out which commit the CI job tested."""

import io
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryFile
from typing import IO, Any

from tracker.base.errors import UserError
from tracker.base.remote import Remote, project_route
from tracker.issues.uploads import logs
from tracker.issues.uploads.logs import Receipt
from tracker.reports.unpacking import GZIP, ZIP, refuse_if_too_large

# Set by Jenkins: in a multibranch job, and by the plugins that start a plain job for GitHub and GitLab.
PULL_REQUEST_VARIABLES = (("CHANGE_ID", "CHANGE_TARGET"), ("ghprbPullId",), ("gitlabMergeRequestId",))


def is_jenkins() -> bool:
    return "JENKINS_HOME" in os.environ


def builds_pull_request() -> bool:
    return any(all(map(os.environ.get, names)) for names in PULL_REQUEST_VARIABLES)


def resolve_head(revision: str) -> str:
    """To the tracker HEAD is the branch's tip, but CI may have checked out an older commit, or a merge of its own."""
    if not re.match(r"HEAD($|[~^])", revision := revision.strip()):
        return revision
    try:
        return subprocess.check_output(
            ["git", "rev-parse", "--verify", f"{revision}^{{commit}}"], stderr=subprocess.DEVNULL, text=True
        ).strip()
    except (OSError, subprocess.CalledProcessError) as error:
        raise UserError(
            f"git finds no {revision} in this folder. Give --revision the id of what was tested."
        ) from error


class Server:
    def __init__(self, address: str, project: str, revision: str, environment: str | None) -> None:
        self._remote, self._route = Remote(address), f"{project_route(project)}/uploads"
        self._place = {"revision": revision, "environment": environment or ""}

    def send(self, stream: IO[bytes], name: str) -> Receipt:
        with _packed(stream, name) as packed:
            return self._remote.call("POST", self._route, _receipt, params=self._place, files={"file": (name, packed)})


def _receipt(answer: Any) -> Receipt:
    return Receipt.model_validate(answer["uploads"][0])


@contextmanager
def _packed(stream: IO[bytes], name: str) -> Iterator[IO[bytes]]:
    is_archive = stream.read(4).startswith((GZIP, *ZIP))
    with TemporaryFile() as copy:
        packed = stream if is_archive else copy
        with logs.naming_the_file(name):
            refuse_if_too_large(stream.seek(0, io.SEEK_END))
            if not is_archive:
                stream.seek(0)
                with logs.gzip_writer(copy) as packer:
                    shutil.copyfileobj(stream, packer)
            logs.refuse_if_too_large_to_send(packed.tell())
        packed.seek(0)
        yield packed
