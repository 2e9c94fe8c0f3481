"""The answer to an upload, as the API gives it and as the command prints it."""

from pydantic import BaseModel, Field

from tracker.base.text import count, figure

LINES_SHOWN = 20


class Reading(BaseModel):
    """How a test ended, with its main figures."""

    outcome: str
    mismatch_percent: float | None = None
    max_abs_diff: float | None = None

    def __str__(self) -> str:
        has_diff = self.outcome != "pass" and self.max_abs_diff
        return f"{self.outcome}, max diff {figure(self.max_abs_diff)}" if has_diff else self.outcome


class UploadedChange(BaseModel):
    """One test of an unmerged commit, against the branch."""

    issue: int | None = Field(description="Null for a test that no case knows.")
    name: str
    environment: str
    change: str = Field(description="broke, new, fixed, worse, better, changed, flaky, same or not compared.")
    before: Reading | None
    after: Reading
    caveat: str

    def __str__(self) -> str:
        name = f"#{self.issue} {self.name}" if self.issue else self.name
        was = f" (on the branch: {self.before})" if self.before and self.change != "same" else ""
        return f"{self.change}: {name}: {self.after}{was}. {self.caveat}".strip()


class Comparison(BaseModel):
    """What CI reports of an unmerged commit. None of it counts for the branch."""

    commit: str = Field(description="For CI's merge of a pull request, the pull request's own commit, if it is known.")
    pull: int | None
    against: str = Field(description="The branch's head.")
    summary: str
    cases: list[UploadedChange] = Field(
        description="All but those that pass and have not changed, the most important first."
    )

    def as_lines(self) -> list[str]:
        what = f"Pull request {self.pull} at {self.commit[:10]}" if self.pull else f"Unmerged {self.commit[:10]}"
        news = [each for each in self.cases if each.change != "same" or each.caveat]
        more = [f"and {len(news) - LINES_SHOWN:,} more, which --json lists"] if len(news) > LINES_SHOWN else []
        lines = [f"    {line}" for line in [*news[:LINES_SHOWN], *more]]
        return [f"{what}, against {self.against[:10]}: {self.summary}.", *lines]


class Receipt(BaseModel):
    """What came of one log."""

    id: int
    source: str
    failed: int
    passed: int = Field(description="Of the tests that the log names.")
    skipped: int
    kept: bool = Field(description="Whether its text is stored, to be read again.")
    repeated: bool = Field(default=False, description="It had been uploaded before, so nothing was added.")
    runs: int = Field(default=0, description="Results that joined the history of known cases.")
    unknown: int = Field(default=0, description="Failures that went to the inbox.")
    queued: int = Field(default=0, description="Runs that it prompted here.")
    unmerged: Comparison | None = Field(default=None, description="For a pull request, or a commit off the branch.")

    def __str__(self) -> str:
        if self.repeated:
            return f"{self.source}: uploaded before, so nothing was added."
        unkept = "" if self.kept else " Its text is too large to keep."
        if not (self.failed or self.passed or self.skipped):
            return f"{self.source}: no test was recognised. JUnit XML names every test, passes too.{unkept}"
        tests = f"{self.source}: {self.failed:,} failed, {self.passed:,} passed, {self.skipped:,} skipped"
        if self.unmerged:
            return f"{tests}; kept apart from the branch's results.{unkept}"
        queued = f", {count(self.queued, 'run')} queued here" if self.queued else ""
        return f"{tests}; {count(self.runs, 'result')} for known cases, {self.unknown:,} to the inbox{queued}.{unkept}"
