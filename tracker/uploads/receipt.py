from pydantic import BaseModel, Field

from tracker.text import count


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

    def __str__(self) -> str:
        if self.repeated:
            return f"{self.source}: uploaded before, so nothing was added."
        unkept = "" if self.kept else " Its text is too large to keep."
        if not (self.failed or self.passed or self.skipped):
            return f"{self.source}: no test was recognised. JUnit XML names every test, passes too.{unkept}"
        queued = f", {count(self.queued, 'run')} queued here" if self.queued else ""
        return (
            f"{self.source}: {self.failed:,} failed, {self.passed:,} passed, {self.skipped:,} skipped; "
            f"{count(self.runs, 'result')} for known cases, {self.unknown:,} to the inbox{queued}.{unkept}"
        )
