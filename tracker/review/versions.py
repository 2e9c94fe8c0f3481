"""The runs of one case on one environment, told apart by the version of the test that made them.

A test has versions in two ways. Its files may change with the repository, and a crossing then runs them on other code.
Or a person may change the case's reproducer or tolerance, which starts a new epoch; the earlier one is an original.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

from tracker.models import Case, Issue, Project, Run
from tracker.policy.checks import is_another_error, is_another_test, weakness
from tracker.policy.crossing import EvidenceByTest
from tracker.policy.evidence import SETUP_ERRORS, VERDICTS, Evidence, Meaning, is_the_bug
from tracker.policy.tolerance import Tolerance
from tracker.policy.types import Purpose, Test
from tracker.review.branch import Branch
from tracker.review.runs import RunFacts, bug_of, weigh
from workers.protocol import Outcome, ReproducerKind


class Versions:
    def __init__(self, branch: Branch, case: Case, runs: Sequence[RunFacts], bug: frozenset[str]) -> None:
        """`runs` are of every epoch, and `bug` holds the signatures of the case's bug."""
        self.branch, self.issue, self.case, self.runs, self.bug = branch, branch.issue, case, runs, bug
        self.current = self._of_epoch(case.epoch)
        self.own = [run for run in self.current if not run.crossed]
        self.crossed = [run for run in self.current if run.crossed]
        self.of_originals = [run for run in runs if run.purpose == Purpose.ORIGINAL]
        self.own_evidence = weigh(case, self.own, bug)
        self._by_test: dict[Test, tuple[Sequence[RunFacts], Evidence] | None] = {}

    def evidence_by_test(self) -> EvidenceByTest:
        head = [run for run in self.own if run.position == self.own_evidence.head]
        # A person who closed it as something other than fixed has accepted the test as it is.
        is_judged = self.issue.is_open or self.issue.resolution == Issue.Resolution.FIXED
        if not is_judged or self.issue.is_pull_request or (head and _fails_in_another_way(head[-1])):
            return EvidenceByTest(self.own_evidence)
        may_be_fixed = bool(head) and head[-1].meaning is not Meaning.BUG
        shown = [run for run in self.crossed if run.tests_from is not None and is_the_bug(run.failure, self.bug)]
        return EvidenceByTest(
            self.own_evidence,
            self.evidence_of,
            shown_by=shown[0].tests_from if shown else None,
            earlier=[*self._first_to_fail(), *self._originals()] if may_be_fixed else (),
            probes=len({run.position for run in self.crossed if run.purpose == Purpose.SEARCH}),
            may_skip_head=lambda evidence: may_be_fixed and self._may_skip_head(evidence, head[-1]),
            is_ambiguous=self.is_ambiguous,
        )

    def evidence_of(self, test: Test) -> Evidence | None:
        found = self.of_test(test)
        return found[1] if found else None

    def of_test(self, test: Test) -> tuple[Sequence[RunFacts], Evidence] | None:
        """The runs of that version, and their tally. None if the test uses nothing of the repository's."""
        if test not in self._by_test:
            self._by_test[test] = self._weigh(test)
        return self._by_test[test]

    def uses_the_repository(self, test: Test) -> bool:
        """Runs from before digests were kept may have used it. That matters only to a fix that is yet to be proven."""
        if self.issue.project.kind != Project.Kind.GIT or self._kind(test) == ReproducerKind.ONNX:
            return False
        digests = self._digests(test)
        return any(digests) or (not digests and self.issue.is_open and test.revision in self.own_evidence.bad[-1:])

    def original(self, test: Test) -> Run | None:
        """The run that holds the test's reproducer and tolerance, or None if they are the case's present ones."""
        return None if test.epoch is None else self._original_runs[test.epoch]

    def _weigh(self, test: Test) -> tuple[Sequence[RunFacts], Evidence] | None:
        runs = self._of_epoch(test.epoch)
        if self.uses_the_repository(test):
            digests = self._digests(test) - {""}
            found = [run for run in runs if _has_tests_of(run, test) or run.tests_digest in digests]
        elif test.epoch is not None:
            found = [run for run in runs if not run.crossed]
        else:
            return None
        if not self.crossed and test.epoch is None and len(found) == len(self.own):
            return self.own, self.own_evidence
        # The revision's own run is made again when a crossing gave no evidence, and the crossing then follows.
        retried = {run.position: run.id for run in self.own}
        found = [
            replace(run, weakness="")
            for run in found
            if run.outcome != Outcome.INCONCLUSIVE or run.id >= retried.get(run.position, 0)
        ]
        return found, weigh(self.case, found, self._bug_of(test.epoch), partial(self._is_another, test))

    def _of_epoch(self, epoch: int | None) -> list[RunFacts]:
        wanted = self.case.epoch if epoch is None else epoch
        return [run for run in self.runs if run.epoch == wanted]

    def _digests(self, test: Test) -> set[str]:
        having = (run for run in self._of_epoch(test.epoch) if _has_tests_of(run, test))
        return {run.tests_digest for run in having if run.tests_digest is not None}

    def _kind(self, test: Test) -> str:
        reproducer = (self.original(test) or self.case).reproducer
        return reproducer.kind if reproducer else ""

    def _bug_of(self, epoch: int | None) -> frozenset[str]:
        """An earlier reproducer may simply have been broken, so only a test's own verdict is taken on trust."""
        if epoch is None or self.bug:
            return self.bug
        return bug_of(self.case, self._of_epoch(epoch)) & VERDICTS

    def _is_another(self, test: Test, failure: RunFacts) -> bool:
        """Whether a failure only looks like the bug, as when other code rightly fails a suite's other tests."""
        if is_another_test(failure.checked.failed, self._failing_tests):
            return True
        if test.epoch is not None or test.revision in self.own_evidence.bad:
            return False
        there = (run for run in self.own if run.position == failure.position and run.meaning is Meaning.BUG)
        return is_another_error(failure.error.max_abs_diff, [run.error.max_abs_diff for run in there])

    @cached_property
    def _failing_tests(self) -> list[str]:
        """The names of the tests that show the bug."""
        if own := [run for run in self.own if run.meaning is Meaning.BUG]:
            return sorted({name for failure in own for name in failure.checked.failed})
        found = [run.checked.failed for run in self.crossed if is_the_bug(run.failure, self.bug)]
        return [name for names in found for name in names if self._is_named(name)] or list(next(iter(found), ()))

    def _is_named(self, test: str) -> bool:
        return bool(re.search(rf"(?<!\w){re.escape(self.case.name)}(?!\w)", test.rpartition("::")[2]))

    @cached_property
    def is_ambiguous(self) -> bool:
        """Whether only a later test has failed, while the suite skips as many as before. One may be the bug's."""
        if self.own_evidence.bad or any(map(self._is_named, self._failing_tests)):
            return False
        failed_at = {run.position for run in self.crossed if is_the_bug(run.failure, self.bug)}
        skipped = {run.position: run.checked.tests_skipped for run in self.own}
        before = [skipped[position] for position in failed_at if position in skipped]
        return 0 < max(before, default=0) <= skipped.get(self.own_evidence.head or 0, 0)

    def _first_to_fail(self) -> Iterator[Test]:
        """The oldest version that has failed and seen no fix since. A test may be loosened by steps."""
        done_until, newest = -1, self.own_evidence.bad[-1:]
        for failure in self.own:
            if failure.meaning is not Meaning.BUG or failure.position <= done_until:
                continue
            test = Test(failure.position)
            if self._digests(test) == self._digests(Test(newest[0])) or not (evidence := self.evidence_of(test)):
                return
            fixed = [at for at in evidence.above(evidence.bad[-1]) if at < newest[0] and evidence.tallies[at].passes]
            if not fixed:
                yield test
                return
            done_until = fixed[0]

    def _originals(self) -> Iterator[Test]:
        for epoch, run in self._original_runs.items():
            failure = next(each for each in self.runs if each.id == run.pk)
            yield Test(failure.position if failure.tests_from is None else failure.tests_from, epoch)

    @cached_property
    def _original_runs(self) -> dict[int, Run]:
        """By epoch, the newest failure with a reproducer or tolerance that a person has since changed."""
        # While the issue is open, the figures of its passes tell whether they depend on a changed tolerance.
        return {
            run.epoch: run
            for run in self.earlier_failures
            if run.reproducer_id != self.case.reproducer_id
            or (not self.issue.is_open and Tolerance.of(run) != Tolerance.of(self.case))
        }

    @cached_property
    def earlier_failures(self) -> list[Run]:
        """The newest of each earlier epoch."""
        case, newest = self.case, {}
        for epoch in {run.epoch for run in self.runs} - {case.epoch}:
            bug = self._bug_of(epoch)
            before = (run for run in self._of_epoch(epoch) if run.purpose != Purpose.ORIGINAL)
            if failures := [run for run in before if is_the_bug(run.failure, bug)]:
                newest[epoch] = max(failures, key=lambda failure: (failure.position, failure.id)).id
        if not newest:
            return []
        disowned = case.runs.filter(purpose=Purpose.ORIGINAL, voided=True).values("epoch")
        runs = case.runs.filter(pk__in=newest.values()).exclude(epoch__in=disowned).select_related("reproducer")
        return list(runs.defer(*Run.BULKY).order_by("epoch"))

    def _may_skip_head(self, evidence: Evidence, head: RunFacts) -> bool:
        """Once the fix is proven, the head's own test stands in for an old one until it changes."""
        if self.issue.is_open or evidence.head is None:
            return False
        if evidence.tallies[evidence.head].latest is not Meaning.PASS:
            return True  # it no longer fits the code
        then = next((run for run in self.own if run.position == evidence.head and run.outcome == Outcome.PASS), None)
        if then is None or head.outcome != Outcome.PASS or weakness(head.checked, then.checked):
            return False
        return head.tests_digest == then.tests_digest or self.branch.is_short_of_builds


def _has_tests_of(run: RunFacts, test: Test) -> bool:
    return run.tests_from == test.revision or (not run.crossed and run.position == test.revision)


def _fails_in_another_way(run: RunFacts) -> bool:
    """A test that has only been renamed or removed does not count."""
    return run.meaning is Meaning.OTHER_FAILURE and bool(run.failure - SETUP_ERRORS)
