"""What a log says of each test, and which cases that is news of."""

from collections.abc import Iterable
from dataclasses import dataclass

from django.db.models import QuerySet

from tracker import reports
from tracker.actions.importing import case_name
from tracker.conformance.names import candidate
from tracker.models import Case
from tracker.text import clean
from tracker.uploads import names
from workers.protocol import ReproducerKind


@dataclass(frozen=True)
class Results:
    """Each test goes by the fullest name that the log gives it."""

    failed: dict[str, reports.Failure]
    passed: Iterable[str] = ()
    skipped: Iterable[str] = ()

    @classmethod
    def of(cls, report: reports.Report) -> "Results":
        def in_full(name: str) -> str:
            return clean(report.full_names.get(name, name), 500)

        failed = {in_full(each.test) if each.test else case_name(each): each for each in report.failures}
        return cls(failed, list(map(in_full, report.passed)), list(map(in_full, report.skipped)))

    def for_cases(self, cases: QuerySet[Case]) -> dict[int, str]:
        """The test that ran for each case that has one."""
        rows = list(cases.values_list("pk", "name", "reproducer__kind", "reproducer__origin"))
        ran = {*self.failed, *self.passed}
        # A skipped namesake may be the very test that a case means.
        by_name = names.match((name for _, name, _, _ in rows), {*ran, *self.skipped})
        by_model = names.match_conformance((name for _, name, kind, _ in rows if kind == ReproducerKind.ONNX), ran)
        found = {}
        for pk, name, kind, origin in rows:
            test = by_name.get(name)
            is_namesake = test and test != name and origin and candidate(name) and not candidate(test)
            if kind == ReproducerKind.ONNX and (is_namesake or not test):  # many a project has its own `test_erf`
                test = by_model.get(name)
            if test and test in ran:
                found[pk] = test
        return found
