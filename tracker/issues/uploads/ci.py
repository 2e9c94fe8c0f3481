"""Works out what a CI job tested, from its variables and its checkout."""

import json
import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tracker.base.errors import UserError

# Jenkins sets these in a multibranch job, and its plugins in a plain job for GitHub and GitLab.
JENKINS_PULL_REQUEST = (("CHANGE_ID", "CHANGE_TARGET"), ("ghprbPullId",), ("gitlabMergeRequestId",))
NUMBER_VARIABLES = ("ghprbPullId", "gitlabMergeRequestIid", "CI_MERGE_REQUEST_IID")
PULL_REF = re.compile(r"(?:refs/)?(?:pull|merge-requests)/([1-9][0-9]{0,8})/(?:head|merge)")


class Tested(NamedTuple):
    """What the sender says that CI tested."""

    revision: str
    pull: int | None = None
    parents: tuple[str, ...] = ()  # they place a merge that the repository does not have


def is_jenkins() -> bool:
    return "JENKINS_HOME" in os.environ


def jenkins_builds_pull_request() -> bool:
    return any(all(map(os.environ.get, names)) for names in JENKINS_PULL_REQUEST)


def pull_request_number() -> int | None:
    names = ["CHANGE_ID", *NUMBER_VARIABLES] if os.environ.get("CHANGE_TARGET") else NUMBER_VARIABLES
    for name in names:
        if re.fullmatch(r"[1-9][0-9]{0,8}", number := os.environ.get(name, "")):
            return int(number)
    return pull_of_ref(os.environ.get("GITHUB_REF", "")) or _pull_of_github_event()


def pull_of_ref(ref: str) -> int | None:
    return int(found[1]) if (found := PULL_REF.fullmatch(ref)) else None


def _pull_of_github_event() -> int | None:
    """With `pull_request_target`, the variables name the target branch, whatever the job has checked out."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        pull = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())["pull_request"]
        return None if pull.get("merged") else int(pull["number"])
    return None


def in_checkout(revision: str, pull: int | None) -> Tested:
    """With the commit's full id and its parents, if the checkout has it."""
    revision = resolve_head(revision)
    if re.fullmatch(r"[0-9a-fA-F]{7,64}", revision):
        with suppress(OSError, subprocess.CalledProcessError):
            commit = _git("rev-parse", "--verify", f"{revision}^{{commit}}")
            header = _git("cat-file", "commit", commit).partition("\n\n")[0]  # a shallow clone's log shows no parents
            return Tested(commit, pull, tuple(re.findall(r"(?m)^parent (\w+)$", header)))
    return Tested(revision, pull)


def resolve_head(revision: str) -> str:
    """To the tracker HEAD is the branch's tip, but CI may have checked out an older commit, or a merge of its own."""
    if not re.match(r"HEAD($|[~^])", revision := revision.strip()):
        return revision
    try:
        return _git("rev-parse", "--verify", f"{revision}^{{commit}}")
    except (OSError, subprocess.CalledProcessError) as error:
        raise UserError(f"git finds no {revision} in this folder. Name the commit by its id.") from error


def _git(*arguments: str) -> str:
    return subprocess.check_output(["git", *arguments], stderr=subprocess.DEVNULL, text=True, errors="replace").strip()
