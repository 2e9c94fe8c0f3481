"""The runs of one case on one environment, told apart by the version of the test that made them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

from tracker.models import Case, Issue, Project, Run
from tracker.policy import reading
from tracker.policy.crossing import Runs
from tracker.policy.evidence import Evidence, Seen
from tracker.policy.rigour import is_another_error, is_another_test, weakness
from tracker.policy.terms import Purpose, Test
from tracker.review.branch import Branch
from tracker.review.runs import Sighting, bug_of, weigh
from workers.protocol import Outcome, ReproducerKind


class Versions:
    def __init__(self, branch: Branch, case: Case, sightings: Sequence[Sighting], bug: frozenset[str]) -> None:
        """`sightings` are of every epoch."""
        self.branch, self.issue, self.case, self.sightings, self.bug = branch, branch.issue, case, sightings, bug
        self.current = self._of_epoch(case.epoch)
        self.own = [sighting for sighting in self.current if not sighting.crossed]
        self.crossed = [sighting for sighting in self.current if sighting.crossed]
        self.own_evidence = weigh(case, self.own, bug)
        self._views: dict[Test, tuple[Sequence[Sighting], Evidence] | None] = {}

    def runs(self) -> Runs:
        head = [sighting for sighting in self.own if sighting.position == self.own_evidence.head]
        # A person who closed it as something other than fixed has accepted the test as it is.
        is_judged = self.issue.is_open or self.issue.resolution == Issue.Resolution.FIXED
        if not is_judged or self.issue.is_pull_request or (head and _fails_in_another_way(head[-1])):
            return Runs(self.own_evidence)
        may_be_fixed = bool(head) and head[-1].seen is not Seen.BUG
        shown = [s for s in self.crossed if s.tests_from is not None and reading.is_the_bug(s.failure, self.bug)]
        return Runs(
            self.own_evidence,
            self.evidence_of,
            shown_by=shown[0].tests_from if shown else None,
            earlier=[*self._first_to_fail(), *self._originals()] if may_be_fixed else (),
            probes=len({sighting.position for sighting in self.crossed if sighting.purpose == Purpose.SEARCH}),
            may_rest=lambda evidence: may_be_fixed and self._may_rest(evidence, head[-1]),
            is_ambiguous=self.is_ambiguous,
        )

    def evidence_of(self, test: Test) -> Evidence | None:
        view = self.view(test)
        return view[1] if view else None

    def view(self, test: Test) -> tuple[Sequence[Sighting], Evidence] | None:
        if test not in self._views:
            self._views[test] = self._weigh(test)
        return self._views[test]

    def uses_the_repository(self, test: Test) -> bool:
        """Runs from before digests were kept may have. That matters only to a fix that is yet to be proven."""
        if self.issue.project.kind != Project.Kind.GIT or self._kind(test) == ReproducerKind.ONNX:
            return False
        digests = self._digests(test)
        return any(digests) or (not digests and self.issue.is_open and test.revision in self.own_evidence.bad[-1:])

    def original(self, test: Test) -> Run | None:
        """The run that holds its reproducer and tolerance, unless they are the case's."""
        return None if test.epoch is None else self._original_runs[test.epoch]

    def _weigh(self, test: Test) -> tuple[Sequence[Sighting], Evidence] | None:
        if self.uses_the_repository(test):
            digests = self._digests(test) - {""}
            found = [s for s in self._of_epoch(test.epoch) if _has_tests_of(s, test) or s.tests_digest in digests]
        elif test.epoch is not None:
            found = [sighting for sighting in self._of_epoch(test.epoch) if not sighting.crossed]
        else:
            return None
        if not self.crossed and test.epoch is None and len(found) == len(self.own):
            return self.own, self.own_evidence
        # The revision's own run is made again when a crossing gave no evidence, and the crossing then follows.
        retried = {sighting.position: sighting.id for sighting in self.own}
        found = [
            replace(sighting, weakness="")
            for sighting in found
            if sighting.outcome != Outcome.INCONCLUSIVE or sighting.id >= retried.get(sighting.position, 0)
        ]
        return found, weigh(self.case, found, self._bug_of(test.epoch), partial(self._is_another, test))

    def _of_epoch(self, epoch: int | None) -> list[Sighting]:
        wanted = self.case.epoch if epoch is None else epoch
        return [sighting for sighting in self.sightings if sighting.epoch == wanted]

    def _digests(self, test: Test) -> set[str]:
        having = (sighting for sighting in self._of_epoch(test.epoch) if _has_tests_of(sighting, test))
        return {sighting.tests_digest for sighting in having if sighting.tests_digest is not None}

    def _kind(self, test: Test) -> str:
        reproducer = (self.original(test) or self.case).reproducer
        return reproducer.kind if reproducer else ""

    def _bug_of(self, epoch: int | None) -> frozenset[str]:
        """An earlier reproducer may simply have been broken, so only a test's own verdict is taken on trust."""
        if epoch is None or self.bug:
            return self.bug
        return bug_of(self.case, self._of_epoch(epoch)) & reading.VERDICTS

    def _is_another(self, test: Test, failure: Sighting) -> bool:
        """A suite's other tests may fail on other code with reason, when that changes what is right."""
        if is_another_test(failure.checked.failed, self._failing_tests):
            return True
        if test.epoch is not None or test.revision in self.own_evidence.bad:
            return False
        there = (s for s in self.own if s.position == failure.position and s.seen is Seen.BUG)
        return is_another_error(failure.error.max_abs_diff, [sighting.error.max_abs_diff for sighting in there])

    @cached_property
    def _failing_tests(self) -> list[str]:
        """Those that show the bug, by name."""
        if own := [sighting for sighting in self.own if sighting.seen is Seen.BUG]:
            return sorted({name for failure in own for name in failure.checked.failed})
        found = [s.checked.failed for s in self.crossed if reading.is_the_bug(s.failure, self.bug)]
        return [name for names in found for name in names if self._is_named(name)] or list(next(iter(found), ()))

    def _is_named(self, test: str) -> bool:
        return bool(re.search(rf"(?<!\w){re.escape(self.case.name)}(?!\w)", test.rpartition("::")[2]))

    @cached_property
    def is_ambiguous(self) -> bool:
        """Only a later test has failed, and the suite skips no fewer than before. One of those may be the bug's."""
        if self.own_evidence.bad or any(map(self._is_named, self._failing_tests)):
            return False
        failed_at = {sighting.position for sighting in self.crossed if reading.is_the_bug(sighting.failure, self.bug)}
        skipped = {sighting.position: sighting.checked.tests_skipped for sighting in self.own}
        before = [skipped[position] for position in failed_at if position in skipped]
        return 0 < max(before, default=0) <= skipped.get(self.own_evidence.head or 0, 0)

    def _first_to_fail(self) -> Iterator[Test]:
        """A test may be loosened by steps, and fail after each. One that has since seen a fix is done with."""
        done_until, newest = -1, self.own_evidence.bad[-1:]
        for failure in self.own:
            if failure.seen is not Seen.BUG or failure.position <= done_until:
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
            failure = next(sighting for sighting in self.sightings if sighting.id == run.pk)
            yield Test(failure.position if failure.tests_from is None else failure.tests_from, epoch)

    @cached_property
    def _original_runs(self) -> dict[int, Run]:
        """By epoch, the newest failure under terms that a person has since changed."""
        case, newest = self.case, {}
        for epoch in {sighting.epoch for sighting in self.sightings} - {case.epoch}:
            bug = self._bug_of(epoch)
            before = (s for s in self._of_epoch(epoch) if s.purpose != Purpose.ORIGINAL)
            if failures := [sighting for sighting in before if reading.is_the_bug(sighting.failure, bug)]:
                newest[epoch] = max(failures, key=lambda failure: (failure.position, failure.id)).id
        if not newest:
            return {}
        disowned = case.runs.filter(purpose=Purpose.ORIGINAL, voided=True).values("epoch")
        runs = case.runs.filter(pk__in=newest.values()).exclude(epoch__in=disowned).select_related("reproducer")
        # While the issue is open, the figures of its passes tell whether they depend on a changed tolerance.
        return {
            run.epoch: run
            for run in runs.defer(*Run.BULKY).order_by("epoch")
            if run.reproducer_id != case.reproducer_id
            or (not self.issue.is_open and (run.rtol, run.atol) != (case.rtol, case.atol))
        }

    def _may_rest(self, evidence: Evidence, head: Sighting) -> bool:
        """Once the fix is proven, the head's own test stands in for an old one until it changes."""
        if self.issue.is_open or evidence.head is None:
            return False
        if evidence.tallies[evidence.head].latest is not Seen.PASS:
            return True  # the code has left it behind
        then = next((s for s in self.own if s.position == evidence.head and s.outcome == Outcome.PASS), None)
        if then is None or head.outcome != Outcome.PASS or weakness(head.checked, then.checked):
            return False
        return head.tests_digest == then.tests_digest or self.branch.is_short_of_builds


def _has_tests_of(sighting: Sighting, test: Test) -> bool:
    return sighting.tests_from == test.revision or (not sighting.crossed and sighting.position == test.revision)


def _fails_in_another_way(sighting: Sighting) -> bool:
    """And not just because the test has been renamed or removed."""
    return sighting.seen is Seen.OTHER_FAILURE and bool(sighting.failure - reading.SETUP_ERRORS)
