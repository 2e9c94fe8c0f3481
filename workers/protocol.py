"""The whole contract between the tracker and its runners: the queues, the routes, the messages and shared defaults.

A Celery message names an environment and nothing more. The runner then posts to the tracker's routes under
`/api/runner/`, with `Authorization: Bearer <runner token>`:

    heartbeat                                Heartbeat        -> Assignment, or 404 for an unknown environment
    claim                                    Claim            -> Batch, or 204 when nothing is due
    reproducers                              ReproducerQuery  -> a zip with an entry per digest, for as many as fit
    piece                                    PieceQuery       -> up to PIECE_BYTES of any other, or 410 if it is lost
    leases/<lease>/progress                  Progress         -> 204, or 410 once the lease is lost
    leases/<lease>/references/<job>?origin=  a whole bundle   -> 204, or 410 once the lease is lost

Every Progress renews the lease, an empty one too. Sending one twice is harmless. While its database is down or its
disk is full, the tracker answers 503 or 507, and the runner keeps trying. The tracker's own 404 has a `detail`.
"""

import datetime
import hashlib
import re
from enum import StrEnum
from typing import Annotated, Literal
from uuid import UUID

from pydantic import AfterValidator, BaseModel, ConfigDict, FiniteFloat, NonNegativeInt

IN_MEMORY = "memory://localhost/"  # the broker's address when there is no Redis
WORK_TASK = "allclose.work"  # takes the environment's id

RUNNER_API = "api/runner/"
HEARTBEAT_ROUTE = "heartbeat"
CLAIM_ROUTE = "claim"
REPRODUCERS_ROUTE = "reproducers"
PIECE_ROUTE = "piece"
PROGRESS_ROUTE = "leases/{lease}/progress"
REFERENCE_ROUTE = "leases/{lease}/references/{job}"

HEARTBEAT_SECONDS = 10
PIECE_BYTES = 8 * 2**20  # so that a long download keeps none of the threads that renew leases
NO_SANDBOX = "none"
ONNX_RTOL, ONNX_ATOL = 1e-3, 1e-7  # for a model that has none of its own, as in ONNX's backend tests
LIVE_LOG_BYTES = 64 * 1024  # how much of the end of its log is sent while a build lasts
MOST_CHANGED_TESTS = 20  # in one result
ORIGIN_PREFIX = "origin of "  # starts each key of a fingerprint that tells where a package was loaded from
ADDED_PREFIX = "added "  # starts each key that gives the version of a package added for a script or an environment
OPTION_PREFIX = "option "  # starts each key that gives one of the environment's options
VARIABLE_REFERENCE = re.compile(r"\$(?:(\w+)|\{(\w+)\}|\$)")  # $NAME, ${NAME} or $$ in an environment's variables


def queue_name(environment_id: int) -> str:
    return f"allclose.environment.{environment_id}"


def runner_queue_name(environment_id: int, runner: str) -> str:
    """For messages to one runner, such as the one that has the build."""
    return f"{queue_name(environment_id)}.{hashlib.sha256(runner.encode()).hexdigest()[:16]}"


class Outcome(StrEnum):
    PASS = "pass"
    MISMATCH = "mismatch"
    SHAPE = "shape"
    CRASH = "crash"
    TIMEOUT = "timeout"
    ERROR = "error"
    UNSUPPORTED = "unsupported"
    SKIPPED = "skipped"
    INCONCLUSIVE = "inconclusive"


FAILURES = frozenset({Outcome.MISMATCH, Outcome.SHAPE, Outcome.CRASH, Outcome.TIMEOUT, Outcome.ERROR})


class ReproducerKind(StrEnum):
    ONNX = "onnx"
    SCRIPT = "script"
    COMMAND = "command"


SUFFIXES = {ReproducerKind.ONNX: ".zip", ReproducerKind.SCRIPT: ".py", ReproducerKind.COMMAND: ".sh"}


class Message(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")  # bare NaN is not JSON


class Confinement(Message):
    """How a runner's kernel confines programs, or else why it cannot."""

    method: str = ""
    problem: str = ""

    @property
    def refusal(self) -> str:
        return (
            f"The runner's kernel cannot confine programs ({self.problem}). "
            "To run them there with all of its user's rights, give the environment `--sandbox none`."
        )


class Heartbeat(Message):
    """A runner says that it is alive, and what it offers."""

    runner: str
    environments: list[str]  # each PROJECT/ENVIRONMENT
    assigned: dict[str, int] = {}  # the ids that it was given, which still hold after a rename or a deletion
    slots: int
    devices: list[str] = []  # the GPU of each slot
    out_of_service: dict[int, str] = {}  # why, by environment id
    confinement: Confinement | None = None  # None from a runner that is too old to confine
    installs_packages: bool = False  # as in Claim
    sets_build_variables: bool = False  # as in Claim
    runs_whole_models: bool = False  # as in Claim
    installs_nightlies: bool = False  # as in Claim
    builds_merges: bool = False  # as in Claim
    builds: dict[str, list[str]] = {}  # the revisions that it has built and still has, by the environment's name


class Assignment(Message):
    environments: dict[str, int]  # the id of each one asked for, unless it has been deleted since it was assigned


class Claim(Message):
    """A runner asks for a batch."""

    runner: str
    environment: int
    unconfined_only: bool = False  # it cannot confine, so it takes no work that needs confinement
    cut_off: list[str] = []  # the leases that it lost because the tracker was out of reach
    # A runner that is too old for this also takes a script that only prints for a pass, so it gets no script.
    installs_packages: bool = False
    sets_build_variables: bool = False  # one that is too old for this would test another configuration
    runs_whole_models: bool = False  # one that is too old for this ignores criteria, options and the kind of reference
    installs_nightlies: bool = False  # one that is too old for this would look for a nightly on PyPI
    builds_merges: bool = False  # one that is too old for this would look for a merge in the repository


class Merge(Message):
    """A merge commit that the tracker made, and that the repository does not have."""

    parents: dict[str, str]  # each with the git ref that leads to it
    pack: str  # in base64: a thin git pack of the commit, and of the trees and files that neither parent has


class Source(Message):
    """A revision, and how to get it."""

    kind: Literal["git", "pypi"]
    location: str  # a git URL or a package name
    revision: str  # a full commit id or a release number
    ref: str = ""  # the git ref that leads to the commit
    nightly_index: str = ""  # where a nightly comes from, in place of the usual indexes; it may hold a login
    build_command: str = ""
    incremental: bool = False  # the command runs in the build tree, and the checkout is a copy of that
    unmerged: bool = False  # its code or tests are off the branch, so it shares no build tree and no disk budget
    test_paths: list[str] = []  # as in .gitignore; with the files that a command names, they are the tests
    tests_from: str = ""  # a commit whose tests take the place of the revision's own
    tests_ref: str = ""  # the git ref that leads to that one
    merges: dict[str, Merge] = {}  # by commit, for either of the two that is one


class Environment(Message):
    name: str
    backend: str
    device: str = ""
    python: str = ""  # the runner's own interpreter when empty
    options: dict[str, str] = {}  # for the backend's sessions or compiler
    variables: dict[str, str] = {}
    build_variables: dict[str, str] = {}  # which no run gets
    secrets: dict[str, str] = {}  # more variables, taken as they are, and masked in all that the runner sends
    allowed_paths: list[str] = []  # each starts with / or ~/, and may be written to unless it ends in :ro
    packages: list[str] = []  # requirements that all its runs get, whose pins beat a script's
    # Empty for the runner's own confinement, NO_SANDBOX, or a command line that wraps reproducers.
    sandbox: Annotated[str, AfterValidator(str.strip)] = ""


class Against(Message):
    """What a model is compared with."""

    # `model` is another model on the same runtime. It lies in the bundle.
    kind: Literal["reference", "unoptimized", "model", "backend", "revision"] = "reference"
    name: str = ""  # of the other model's file, of the backend, or of the revision
    device: str = ""  # of the other backend
    project: int | None = None  # whose runtime runs it, so that no other project is given its outputs
    source: Source | None = None  # how to get the revision; only in a job


class OutputTolerance(Message):
    """What one output must meet. Each None leaves the case's own limit in force."""

    rtol: float | None = None
    atol: float | None = None
    min_cosine: float | None = None
    min_snr: float | None = None


class Criteria(Message):
    """What a model's outputs must meet, besides or in place of rtol and atol."""

    min_cosine: float | None = None
    min_snr: float | None = None  # in decibels
    elementwise: bool = True  # whether rtol and atol decide too, or only give figures
    outputs: dict[str, OutputTolerance] = {}  # by name
    mask: str = ""  # an input whose zeros mark the padding, which is left out of the comparison


class Job(Message):
    id: int
    kind: ReproducerKind
    reproducer: str  # the SHA-256 of its content
    rtol: float | None  # None lets each assertion of a script keep its own
    atol: float | None
    criteria: Criteria = Criteria()
    against: Against | None = None  # for making expected outputs and for experiments; None if the case brought its own
    timeout: float
    seed: int
    fresh: bool  # must not share a process with another job
    flaky: bool = False  # its case has both passed and failed on one revision, so its runs must not share a hash seed
    expect: str = ""  # a regular expression that the output of a pass holds
    experiment: bool = False  # if the model fails, find out why, all within the time-out
    reference: bool = False  # the model has no expected outputs: only make them, with no build
    checks_reference: bool = False  # with `reference`: the model has them, so only say whether `against` gives them
    network: bool = False  # granted only if the reproducer is `by_maintainer`
    as_of: datetime.date | None = None  # of the release where it first failed; newer ones keep that one's packages


class Batch(Message):
    """Jobs for one revision and one environment, lent to one runner under a lease."""

    lease: str
    lease_seconds: float
    source: Source
    environment: Environment
    jobs: list[Job]
    control: bool = False  # the revision serves as a control, so its build is among the last to be evicted
    max_build_age: float | None = None  # in seconds; an older build is made again, since the machine may have changed
    announce: list[int] = []  # jobs during which a runner was lost; the tracker must be told before each starts
    apart: list[int] = []  # jobs of which only one may run on a machine at a time


class ReproducerQuery(Message):
    digests: list[str]


class PieceQuery(Message):
    digest: str
    start: NonNegativeInt = 0


class Figures(Message):
    """How far a result is from the expected one. None means unknown."""

    mismatched: int | None = None
    total: int | None = None
    mismatch_percent: float | None = None
    max_abs_diff: float | None = None
    max_rel_diff: float | None = None
    rms_error: float | None = None
    nan_count: int | None = None
    inf_count: int | None = None
    tolerance_used: float | None = None  # of the tightest criterion that decides, so that above 1 fails
    cosine: float | None = None
    snr_db: float | None = None


class Element(Message):
    """One element of an output. Values are text, since they may be complex numbers, strings or 64-bit integers."""

    index: list[int]
    actual: str
    expected: str


class Diagnosis(Message):
    """Why a result is wrong."""

    label: str
    evidence: str  # one sentence


class Picture(Message):
    """Where an output is wrong and by how much, in a few kilobytes."""

    # The largest error in each cell: 0 for none, x for NaN or infinity, 9 for `peak`, and one less each half decade.
    # A cell of padding is -.
    cells: list[str]
    peak: float
    axes: list[int]  # of the rows and the columns; none when the elements are wrapped like text
    width: int  # elements in a row
    steps: tuple[int, int]  # rows and columns in a cell
    # Elements with no error, with up to 1 ULP, and then with up to four times as much in each bin.
    passing_ulps: list[int]
    wrong_ulps: list[int]
    ulp_type: str  # empty for integers, whose unit is 1
    passing_points: list[tuple[float, float]]  # expected and actual
    wrong_points: list[tuple[float, float]]
    sampled: bool


class Output(Message):
    """One output of a model, or one measured assertion of a script or command."""

    name: str
    outcome: Outcome
    place: str = ""  # of an assertion: its test, if it has one, and its number there
    dtype: str = ""
    expected_dtype: str = ""  # only when it differs, which fails a model's output
    actual_shape: list[int] | None = None
    expected_shape: list[int] | None = None
    rtol: float | None = None
    atol: float | None = None
    scaled: bool = False  # `atol` was chosen to suit the values
    min_cosine: float | None = None
    min_snr: float | None = None
    elementwise: bool = True  # whether rtol and atol decided
    unmet: list[Literal["elements", "cosine", "snr_db"]] = []  # the criteria that it fails, if it has a limit above
    masked: int = 0  # elements of padding, which no figure counts
    figures: Figures | None = None  # None when the shapes differ
    worst: list[Element] = []
    diagnosis: Diagnosis | None = None
    picture: Picture | None = None  # only on the output that gives the run its diagnosis


class Attribute(Message):
    operator: str
    name: str


class Node(Message):
    index: int  # in the order of evaluation, from 0
    operator: str
    name: str  # its own, or else its first output's


class Layer(Message):
    """How one node's output compares with the reference's. Errors are RMS, as shares of the reference's RMS."""

    index: int  # in the order of evaluation, from 0
    node: str  # its name, or else its first output's
    op_type: str
    tensor: str
    dtype: str = ""
    error: float | None = None  # in the whole model, with what it inherited
    own_error: float | None = None  # on the reference's inputs
    explained: float | None = None  # how much own error the rounding of its type explains
    max_abs_diff: float | None = None
    cosine: float | None = None
    snr_db: float | None = None
    bad: bool = False
    note: str = ""  # such as why a large error is harmless


class Minimal(Message):
    nodes: int
    operators: list[str]
    reference: str = ""  # what gave its values, in words; another than the case's own if that would not do
    bundle: str = ""  # in base64; empty if it is too large to send


class Findings(Message):
    """What experiments showed about a model's failure."""

    optimizer: bool | None = None  # whether it passes with graph optimisations off
    attributes: list[Attribute] = []  # without any one of these, the reference gives what the backend gives
    nodes: int | None = None
    first_diverging: Node | None = None
    layers: list[Layer] = []
    first_bad: Layer | None = None  # the first whose own error exceeds what its type explains
    rounding: bool = False  # every layer was studied, and rounding explains each one's own error
    minimal: Minimal | None = None
    obstacle: str = ""  # what kept some experiments from being made, as a clause


class Result(Message):
    """What the runner saw. For scripts and commands the tracker also reads the log before it accepts a pass."""

    job: int
    outcome: Outcome
    reason: str = ""  # one line for people: the exception, the signal, why there is no evidence
    error_type: str = ""  # the class of the exception that ended it
    figures: Figures | None = None  # of the worst comparable output
    outputs: list[Output] = []
    diagnosis: Diagnosis | None = None  # of the output that is most gravely wrong
    findings: Findings | None = None  # of an experiment
    log: str = ""
    exit_status: int | None = None  # scripts and commands; 128+N for signal N
    assertions: int | None = None  # how many closeness assertions it made
    basis: str = ""  # what a script's verdict rests on: one of the harness's BASES
    comparisons: int | None = None  # how many a script made besides, or how many were made of its sessions
    inferred: bool = False  # the outcome comes from watching the script, so its log and exit status do not correct it
    missing_provider: str = ""  # that a script asked for, before it ran on the CPU
    expect_found: bool | None = None  # whether the whole output, before any cut, held Job.expect
    # The same for any two runs with the same tests. Empty if it used none of the repository's.
    tests_digest: str | None = None
    changed_tests: list[str] = []  # the first files in which the tests that ran differ from the revision's own
    test_diff: str = ""  # from the tests that ran to the revision's own
    fresh: bool = False
    gpu: str = ""  # that its slot is pinned to
    seconds: float = 0.0
    fingerprint: dict[str, str] = {}


class BuildReport(Message):
    succeeded: bool
    cached: bool = False
    log: str = ""
    seconds: float = 0.0


class BuildStage(StrEnum):
    BUILDS = "builds"
    AWAITS_BUILD = "awaits_build"  # another slot is making the same build
    AWAITS_TREE = "awaits_tree"  # another commit is being built in the incremental tree
    AWAITS_TURN = "awaits_turn"  # the machine is making as many builds as it may at once


class BuildEnding(StrEnum):
    BUILT = "built"
    FAILED = "failed"
    STOPPED = "stopped"  # through no fault of the revision


class BuildProgress(Message):
    """A build that is under way, or has just ended. Times are spans, since clocks differ."""

    id: UUID
    revision: str
    other_tests: bool = False  # it is built with the tests of Source.tests_from
    stage: BuildStage = BuildStage.BUILDS
    ending: BuildEnding | None = None
    seconds: FiniteFloat = 0.0  # at this stage
    quiet_seconds: FiniteFloat = 0.0  # since it last printed anything
    log: str | None = None  # its last whole lines, unless they are as in the message before
    lines: int = 0  # that it has printed in all


class Progress(Message):
    """What has happened in a batch since the last such message."""

    building: list[BuildProgress] = []
    build: BuildReport | None = None
    results: list[Result] = []
    starting: int | None = None  # the job that starts once this is answered
    finished: bool = False  # ends the lease; jobs with no result go back to the queue
