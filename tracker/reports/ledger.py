"""The running record that rules write to. Frames say which test is speaking; dialects say what went wrong."""

from collections import Counter, defaultdict

from tracker.errors import UserError
from tracker.reports import limits
from tracker.reports.figures import ERRORS, Values, worst
from tracker.reports.names import Name
from tracker.reports.pages import Page
from tracker.reports.rules import Hit
from tracker.reports.sections import Role, Section, Sign

# Flags that the verdict on a reproducer reads.
UNFINISHED = "a run began and has not printed its totals"
CTEST_VERBOSE = "ctest shows the output of passing tests"
AT_A_TAG = Hit(Page("", "", ""), 0, limits.LINE_CHARS, "", {})  # it stands for the start of whatever text comes next


class Ledger:
    def __init__(self, *, own_output: bool = False) -> None:
        self.own_output = own_output
        self.hit = AT_A_TAG  # the match being acted on
        self.section = Section()
        self.outer: Section | None = None  # the ctest or JUnit test that the sections stand in
        self.failing: list[Section] = []
        self.passed: dict[Name, None] = {}
        self.skipped: dict[Name, None] = {}
        self.finished = 0
        self.counts: dict[str, Counter[str]] = defaultdict(Counter)  # frame -> passed, failed, skipped
        self.doubts: dict[str, None] = {}  # reasons to think that the test did not run
        self.measured: Values = {}  # the worst of the figures that were not called failures
        self.flags: set[str] = set()  # for a frame to remember which part of its output this is
        self.command: str | None = None
        self.seed: int | None = None
        self.gpu: str | None = None
        self._settled = 0
        self._seen: set[object] = set()

    # For frames

    def begin(self, role: Role = Role.LOOSE, name: Name | None = None, frame: str = "") -> Section:
        self.section = Section(role, name, frame, span=(self.hit.start, self.hit.end))
        return self.section

    def end(self) -> None:
        self.section = self.outer or Section()

    def enter(self, name: Name, frame: str) -> Section:
        """Begin a test that is a whole program, and may run tests of its own."""
        self.leave()
        self.outer = self.begin(Role.RUNNING, name, frame)
        return self.outer

    def leave(self) -> None:
        """If the program failed with one of its own tests still running, it died or hung in that test."""
        outer, inner = self.outer, self.section
        if outer and outer.verdict and inner is not outer and inner.role is Role.RUNNING:
            self.condemn(inner, max(outer.verdict, Sign.ERROR if inner.evidence else Sign.ABORT))
            inner.message, inner.excerpt = inner.message or outer.message, inner.excerpt or outer.excerpt
        self.outer = None
        self.end()

    def mute(self) -> None:
        """Ignore what follows until the next section: an expected failure can print a whole assertion."""
        self.begin(Role.SUMMARY).excused = True

    def suggest(self, name: str) -> None:
        """Name what follows, unless a frame has done so."""
        section = self.section
        if section.role is Role.LOOSE and section.name != Name(name):
            if section.evidence:
                section = self.begin()
            section.name = Name(name)

    def is_running(self, name: Name) -> bool:
        return self.section.role is Role.RUNNING and self.section.name is not None and self.section.name.may_be(name)

    def failed(self, name: Name, role: Role, frame: str = "", sign: Sign = Sign.ERROR) -> None:
        """Open a section about a test that is known to have failed."""
        self.condemn(self.begin(role, name, frame), sign)

    def condemn(self, section: Section, sign: Sign = Sign.ERROR) -> None:
        section.verdict = max(section.verdict, sign)
        self._list(section)

    def finish(self, name: Name, outcome: str) -> None:
        """A test has ended as "passed", "skipped" or "failed"."""
        running = self.is_running(name)
        self.finished += 1
        if outcome == "failed":
            self.condemn(self.section if running else self.begin(Role.SUMMARY, name))
        else:
            (self.passed if outcome == "passed" else self.skipped)[name] = None
            if running:
                self.excuse(self.section, outcome)
        self.end()

    def excuse(self, section: Section, outcome: str) -> None:
        # A tool may print a mismatch and exit 0, which its frame then calls a pass. A reproducer is not believed.
        is_plain = section.announced or section.evidence > Sign.ERROR
        section.excused = not (self.own_output and outcome == "passed" and is_plain)

    def count(self, frame: str, *, passed: int = 0, failed: int = 0, skipped: int = 0) -> None:
        self.counts[frame].update(passed=max(passed, 0), failed=failed, skipped=skipped)

    # For dialects

    def found(self, sign: Sign, message: str = "") -> None:
        section = self.section
        if sign > section.evidence and (not section.error_type or sign > Sign.ERROR):
            section.message = message or self.hit.sentence
        section.evidence = max(section.evidence, sign)
        self._list(section)

    def assertion(self, values: Values, sign: Sign = Sign.MISMATCH, message: str = "") -> None:
        """A failed comparison that ends its test, so outside a frame a second one belongs to another test."""
        if self.section.role is Role.LOOSE and self.section.tensors and not self.section.chained:
            self.begin()
        self.mismatch(values, sign, message)

    def mismatch(self, values: Values, sign: Sign = Sign.MISMATCH, message: str = "") -> None:
        """A failed comparison of one more tensor."""
        self.section.unjudged = {}
        self.section.add_tensor(values)
        self.found(sign, message)

    def detail(self, values: Values, sign: Sign = Sign.MISMATCH) -> None:
        """Figures that only a failure prints: of the comparison in hand, or else of one whose start is missing."""
        if self.section.lacks(*values.keys() - {"rtol", "atol"}):
            self.section.tensors[-1] |= values
            self.found(sign)
        else:
            self.assertion(values, sign)

    def figure(self, values: Values) -> None:
        """Figures that passing runs print too."""
        if self.section.lacks(*values) or "AssertionError: " in self.hit.line_before[-100:]:
            self.detail(values)
        else:
            self.measure(values)

    def measure(self, values: Values) -> None:
        """Figures of a comparison that has not been called a failure."""
        section = self.section
        section.unjudged = section.unjudged | values if section.unjudged.keys().isdisjoint(values) else values
        if not section.excused and not values.keys().isdisjoint(ERRORS):
            self.measured = worst([self.measured, section.unjudged])

    def judge(self, values: Values, message: str = "") -> None:
        """The comparison whose figures were just printed has failed."""
        self.mismatch(self.section.unjudged | values, message=message)

    # For the scanner

    def turn(self, page: Page) -> None:
        """Cut the excerpts from a page that is done with, and forget failures that only repeat earlier ones."""
        recent = self.failing[self._settled :]
        del self.failing[self._settled :]
        for section in [*recent, self.section, self.outer or self.section]:
            if section.span and section.listed and (section.evidence or not section.excerpt):
                section.excerpt = page.excerpt(*section.span) or section.excerpt
            section.span = None
        contents = [section.content() for section in recent]
        for section, content in zip(recent, contents, strict=True):
            if content not in self._seen or section in (self.section, self.outer):
                self.failing.append(section)
        self._seen.update(contents)
        self._settled, self.hit = len(self.failing), AT_A_TAG
        if self._settled > limits.FAILURE_MENTIONS:
            raise UserError(f"The report mentions over {limits.FAILURE_MENTIONS:,} failures; give a part of it.")

    def skip_page(self) -> None:
        """A page went unread, so the test that was running may have ended on it."""
        if self.outer and not (self.outer.listed or self.outer.is_tagged):
            self.outer = None
        if not self.section.listed or self.section.role is Role.RUNNING:
            self.end()

    def _list(self, section: Section) -> None:
        if section.excused:
            return
        section.span = (section.span[0] if section.span else self.hit.start, self.hit.end)
        if not section.listed:
            section.listed = True
            section.command = section.command or self.command
            section.seed, section.gpu = self.seed, self.gpu
            self.failing.append(section)
        outer = self.outer
        if outer and outer.name and section.name and section.verdict and not section.name.may_be(outer.name):
            outer.holds_failures = True
