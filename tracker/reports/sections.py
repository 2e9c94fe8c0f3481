"""A section is a stretch of log about one test. A test may have several: a progress line, a traceback, a summary."""

from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto

from tracker.reports import limits
from tracker.reports.figures import Values, worst
from tracker.reports.names import Name


class Sign(IntEnum):
    """What went wrong. The highest that a test shows decides its kind."""

    NONE = 0
    ERROR = auto()
    ABORT = auto()  # below MISMATCH, because C++ tests abort on purpose after a failed check
    MISMATCH = auto()
    SHAPE = auto()
    CRASH = auto()
    TIMEOUT = auto()


class Role(Enum):
    LOOSE = auto()  # outside any frame; its name, if it has one, is a guess
    RUNNING = auto()  # output of a test whose verdict is still to come
    DETAILS = auto()  # a frame's account of a failure
    SUMMARY = auto()  # a repeat, often cut short


@dataclass(slots=True, eq=False)
class Section:
    role: Role = Role.LOOSE
    name: Name | None = None
    frame: str = ""
    verdict: Sign = Sign.NONE  # what the frame says
    evidence: Sign = Sign.NONE  # what the output shows
    excused: bool = False  # the frame says that it passed, or was expected to fail
    holds_failures: bool = False  # tests that it ran failed under their own names
    announced: bool = False  # a line says in plain words that it failed
    listed: bool = False
    is_tagged: bool = False  # XML marks its end, which therefore lies on no page
    tensors: list[Values] = field(default_factory=list)
    unjudged: Values = field(default_factory=dict)  # the latest figures that nothing has called a failure
    defaults: Values = field(default_factory=dict)  # tolerances printed once for all tensors
    in_traceback: bool = False
    chained: bool = False
    marked: bool = False  # pytest has begun its "E" lines
    error_type: str = ""
    message: str = ""
    command: str | None = None
    seed: int | None = None
    gpu: str | None = None
    span: tuple[int, int] | None = None  # on the page being read
    excerpt: str = ""

    def add_tensor(self, values: Values) -> None:
        if len(self.tensors) == limits.TENSORS:
            self.tensors[-2:] = [worst(self.tensors[-2:])]
        self.tensors.append(self.defaults | values)

    def lacks(self, *figures: str) -> bool:
        """Whether a failed comparison is still waiting for these figures."""
        return bool(self.tensors) and not self.unjudged and self.tensors[-1].keys().isdisjoint(figures)

    def content(self) -> object:
        """Equal for sections that say the same thing."""
        tensors = tuple(tuple(tensor.items()) for tensor in self.tensors)
        flags = (self.verdict, self.evidence, self.excused, self.holds_failures)
        return self.role, self.name, flags, self.error_type, self.message, self.command, tensors
