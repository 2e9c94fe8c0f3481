"""What a command says while its check waits or runs."""

import time
from collections.abc import Callable

from tracker.base.text import count
from tracker.cli.checks.summary import label_of, subject_of, text_of
from tracker.investigations.check_answers import CheckInDetail

SECONDS_BETWEEN_COUNTS = 10.0


class Progress:
    """Says each thing once. `site` is the address of the pages, if a server is known to serve them."""

    def __init__(self, say: Callable[[str], None], site: str = "") -> None:
        self._say, self._site = say, site
        self._said: set[str] = set()
        self._counted_at = time.monotonic()

    def tell(self, check: CheckInDetail) -> None:
        page = f"{self._site}{check.url}" if self._site else ""
        if check.state == "waiting":
            self._once(f"{subject_of(check)} waits until a maintainer approves its commit: {page}")
        if check.state != "running":
            return
        self._once(f"{'Trying' if check.issue else 'Checking'} {subject_of(check)}" + (f": {page}" if page else "."))
        for case in check.broken:
            self._once(f"Confirmed: it breaks {label_of(case)} on {case.environment}: {text_of(case.after)}")
        for sentence in check.waits_for if self._site else []:  # here, the narrator tells of builds in full
            self._once(sentence)
        if check.cases_settled and time.monotonic() - self._counted_at >= SECONDS_BETWEEN_COUNTS:
            self._counted_at = time.monotonic()
            self._once(f"{check.cases_settled:,} of {count(check.cases_total, 'case')} done")

    def _once(self, line: str) -> None:
        if line not in self._said:
            self._said.add(line)
            self._say(line)
