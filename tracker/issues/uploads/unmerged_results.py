"""What CI has reported of an unmerged commit, over all its uploads, for the command, the pages and GitHub."""

from collections import Counter
from dataclasses import dataclass
from urllib.parse import urlencode

from django.db.models import Max, Q, QuerySet
from django.dispatch import Signal

from tracker.issues.uploads.matching import path_of
from tracker.issues.uploads.receipts import Comparison, Reading, UploadedChange
from tracker.models import Project, UnmergedResult, Upload
from workers.protocol import Outcome

UNCHANGED = ("same", "not compared")
CHANGES = ("broke", "new", "fixed", "worse", "better", "changed", "flaky", *UNCHANGED)  # the most important first
BOTH_WAYS = "CI reports both a pass and a failure for this commit."
LINES_SHOWN = 50

results_uploaded = Signal()  # project, commit, pull: sent inside the upload's transaction


@dataclass(frozen=True)
class Results:
    latest: Upload
    pull: int | None
    tally: Counter[str]  # of changes, over each test and environment
    lines: list[UnmergedResult]  # those that fail or have changed, the most important first

    @property
    def commit(self) -> str:
        return self.latest.unmerged

    @property
    def summary(self) -> str:
        """It quotes nothing of the logs."""
        counts = [f"{self.tally[change]:,} {change}" for change in CHANGES if self.tally[change]]
        return ", ".join(counts) or "no failure and no known case"

    @property
    def first_lines(self) -> list[UnmergedResult]:
        return self.lines[:LINES_SHOWN]

    def get_absolute_url(self) -> str:
        query = urlencode({"commit": self.commit, **({"pull": self.pull} if self.pull else {})})
        return f"/projects/{self.latest.environment.project.name}/unmerged/?{query}"

    def as_comparison(self) -> Comparison:
        cases, against = list(map(_as_change, self.lines)), self.latest.revision.name
        return Comparison(commit=self.commit, pull=self.pull, against=against, summary=self.summary, cases=cases)


def results_for(project: Project, commit: str | None = None, pull: int | None = None) -> Results | None:
    """By a commit's full id, which also finds CI's merges of it. Without one, for the pull request's last upload."""
    uploads = _uploads_of(project).order_by("pk")
    if commit is None:
        commit = uploads.filter(pull=pull or 0).values_list("unmerged", flat=True).last()
    uploads = uploads.filter(unmerged=commit)
    # Several pull requests may name one commit, such as their target's. The build of a push belongs with any of them.
    pull = pull or uploads.exclude(pull=None).values_list("pull", flat=True).last()
    uploads = uploads.filter(Q(pull=pull) | Q(pull=None))
    latest = uploads.select_related("environment__project", "revision").last()
    return Results(latest, pull, *_tally_and_lines(uploads)) if latest else None


def tested_commits(project: Project) -> QuerySet[Upload, tuple[str, int | None, int]]:
    """Each commit with its pull request and its last upload, the newest first."""
    uploads = _uploads_of(project)
    uploads = uploads.exclude(pull=None, unmerged__in=uploads.exclude(pull=None).values("unmerged"))
    return uploads.values_list("unmerged", "pull").annotate(last=Max("pk")).order_by("-last")


def _uploads_of(project: Project) -> QuerySet[Upload]:
    return Upload.objects.filter(environment__project=project).exclude(unmerged="")


def _tally_and_lines(uploads: QuerySet[Upload]) -> tuple[Counter[str], list[UnmergedResult]]:
    """A test's last result stands, since the merge may have been made again. Most cases just pass, and are counted."""
    results = UnmergedResult.objects.filter(upload__in=uploads).order_by("upload", "pk")
    of_note = results.exclude(outcome=Outcome.PASS, change__in=UNCHANGED).exclude(case=None).values("case")
    needs_reading = Q(case=None) | Q(case__in=of_note)
    passing = results.exclude(needs_reading).values_list("upload__environment", "case", "change")
    tally = Counter({(environment, case): change for environment, case, change in passing}.values())
    last: dict[object, UnmergedResult] = {}
    for result in results.filter(needs_reading).select_related("case__issue").prefetch_related("upload__environment"):
        key = result.upload.environment_id, result.case_id or path_of(result.test)
        earlier = last.get(key)
        is_retry = earlier and earlier.upload.base_id == result.upload.base_id
        if earlier and is_retry and (earlier.failed != result.failed or earlier.caveat == BOTH_WAYS):
            result.change, result.caveat = "flaky", BOTH_WAYS
        last[key] = result
    tally.update(line.change for line in last.values())
    lines = [line for line in last.values() if line.failed or line.change not in UNCHANGED]
    return tally, sorted(lines, key=lambda line: (CHANGES.index(line.change), line.name))


def _as_change(line: UnmergedResult) -> UploadedChange:
    before = Reading(outcome=line.before_outcome, mismatch_percent=line.before_percent, max_abs_diff=line.before_diff)
    return UploadedChange(
        issue=line.case.issue.number if line.case else None,
        name=line.name,
        environment=line.upload.environment.name,
        change=line.change,
        before=before if line.before_outcome else None,
        after=Reading.model_validate(line, from_attributes=True),
        caveat=line.caveat,
    )
