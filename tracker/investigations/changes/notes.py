"""An answer as Markdown for release notes, and as JSON."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from django.conf import settings

from tracker.base.text import count
from tracker.investigations.changes.answer import Answer, Line, Shown
from tracker.investigations.changes.history import Revisions
from tracker.models import Issue, Revision
from tracker.models.addresses import site_url
from tracker.policy.changes import UNKNOWN, Change, Note
from tracker.review.comments import MOST_ROWS, ZERO_WIDTH_SPACE, code
from tracker.security.masking import known_values, mask_of, without_likely_secrets

LONGEST_TEXT = 300
HEADINGS = {
    Change.FIXED: "Fixed",
    Change.BROKE: "Broken",
    Change.BETTER: "Better, but still failing",
    Change.WORSE: "Worse",
    Change.NOW_RUNS: "Now runs",
    Change.NO_LONGER_RUNS: "No longer runs",
    Change.CHANGED: "Changed in another way",
    Change.FLAKY: "Flaky",
    Change.SAME: "Broken and fixed in between",
}
SHOWN_FIGURES = ("mismatched", "total", "mismatch_percent", "max_rel_diff", "tolerance_used", "cosine", "snr_db")


def as_json(answer: Answer) -> dict[str, Any]:
    return {
        "project": answer.project.name,
        "from": answer.before.revision.name,
        "to": answer.after.revision.name,
        "counts": answer.tally,
        "cases": [line_as_json(line) for line in answer],
    }


def line_as_json(line: Line) -> dict[str, Any]:
    issue = line.case.issue
    return {
        "issue": issue.number,
        "title": issue.title,
        "upstream_url": issue.upstream_url or None,
        "case": line.case.pk,
        "name": line.case.name,
        "environment": line.environment.name,
        "change": line.change.value,
        "basis": line.basis or None,
        "note": line.note or None,
        "test_changed": line.test_changed,
        "lacks_runs": line.lacks_runs,
        "waived": line.case.waived,
        "before": _side_as_json(line.before),
        "after": _side_as_json(line.after),
        "implied_before": line.before.implied or None,
        "implied_after": line.after.implied or None,
        "fixed_by": _span_as_json(line.fixed_by),
        "broken_by": _span_as_json(line.broken_by),
    }


def _side_as_json(side: Shown) -> dict[str, Any] | None:
    if (run := side.run) is None:
        return None
    figures = {name: getattr(run, name) for name in SHOWN_FIGURES} | {"max_abs_diff": run.worst_diff}
    return {"run": run.pk, "outcome": run.outcome, **figures, "passes": side.passes, "failures": side.failures}


def _span_as_json(span: Revisions | None) -> dict[str, str] | None:
    return span and {"first": span[0].name, "last": span[1].name}


def as_markdown(answer: Answer) -> str:
    return "\n\n".join(_Notes(answer).paragraphs()) + "\n"


class _Notes:
    """What people and logs wrote can link to nothing and ping nobody, and has every setting masked."""

    def __init__(self, answer: Answer) -> None:
        self.answer, self.mask = answer, mask_of(known_values())

    def paragraphs(self) -> Iterator[str]:
        answer = self.answer
        before, after = self.code(answer.before.name), self.code(answer.after.name)
        yield f"# Numerical changes in {code(answer.project.name)} from {before} to {after}"
        tally = ", ".join(f"{number:,} {change}" for change, number in answer.tally.items())
        places = f"{count(len(answer.cases), 'case')} on {count(len(answer.environments), 'environment')}"
        yield f"{places}: {tally}." if tally else f"There is nothing to compare: {places}."
        if answer.is_backwards:
            yield f"{after} is the older one, so this is what going back would change."
        sections = defaultdict(list)
        for line in answer.notable():
            sections[line.change].append(line)
        if implied := answer.implied:
            yield f"For {implied:,} of these the answer is *implied* by runs on other revisions, and was not measured."
        for change, heading in HEADINGS.items():
            if lines := sections[change]:
                yield f"## {heading}"
                yield "\n".join(self.by_issue(lines))
        if unknown := [line for change in UNKNOWN for line in sections[change]]:
            yield "## Unknown"
            yield "\n".join(self.by_reason(unknown))

    def by_issue(self, lines: Sequence[Line]) -> Iterator[str]:
        issues = defaultdict(list)
        for line in lines:
            issues[line.case.issue].append(line)
        for issue, its_lines in issues.items():
            left = self.answer.unfixed[issue.pk] if its_lines[0].change is Change.FIXED else 0
            in_part = f" In part: {count(left, 'case')} of it may still fail." if left else ""
            yield f"- {self.text(issue.title)} ({self.link(issue)}).{in_part}"
            for line in its_lines:
                note = "" if line.note == Note.CAME_AND_WENT else line.note
                remarks = [
                    self.causes(line),
                    note,
                    "*Implied.*" * (line.basis == "implied"),
                    "Waived." * line.case.waived,
                ]
                yield " ".join(filter(None, [f"  - {self.place(line)}: {self.results(line)}.", *remarks]))

    def by_reason(self, lines: Iterable[Line]) -> Iterator[str]:
        reasons = defaultdict(list)
        for line in lines:
            reasons[line.note].append(line)
        for reason, alike in reasons.items():
            yield f"- {reason}"
            for line in alike[:MOST_ROWS]:
                results = f": {self.results(line)}" if line.change is Change.UNCONFIRMED else ""
                yield f"  - {self.place(line)} ({self.link(line.case.issue)}){results}"
            if len(alike) > MOST_ROWS:
                yield f"  - and {len(alike) - MOST_ROWS:,} more"

    def place(self, line: Line) -> str:
        where = f" on {code(line.environment.name)}" if len(self.answer.environments) > 1 else ""
        return self.code(line.case.name) + where

    def results(self, line: Line) -> str:
        return f"{_result(line.before, line)} → {_result(line.after, line)}"

    def causes(self, line: Line) -> str:
        return " ".join(f"{words} {self.span(first, last)}." for words, first, last in line.causes)

    def span(self, first: Revision, last: Revision) -> str:
        return self.revision(last) if first == last else f"one of {self.revision(first)} to {self.revision(last)}"

    def revision(self, revision: Revision) -> str:
        project, name = self.answer.project, code(str(revision))
        if revision.is_pre_release:
            return f"the pre-release {name}"
        if project.branch and project.github_repository:
            return f"[{name}]({site_url()}/{project.github_repository}/commit/{revision.name})"
        return name

    def link(self, issue: Issue) -> str:
        """Our own number has no #, or GitHub would link it to an issue of its own."""
        if issue.upstream_number:
            return f"[`{issue.upstream_repository}#{issue.upstream_number}`]({issue.upstream_url})"
        ours = f"Allclose issue {issue.number}"
        return f"[{ours}]({settings.SITE_URL}{issue.get_absolute_url()})" if settings.SITE_URL else ours

    def code(self, text: str) -> str:
        return code(without_likely_secrets(self.mask.text(text)), LONGEST_TEXT)

    def text(self, text: str) -> str:
        """As `code`, but to be read as prose. GitHub would also make a link of a name that starts with www."""
        inert = re.sub(r"(?i)\bwww(?=\.)", rf"\g<0>{ZERO_WIDTH_SPACE}", self.code(text)[1:-1])
        return re.sub(r"[\\*_\[\]<>&~$#]|^[-+=]|(?<=\d)[.)](?= |$)", r"\\\g<0>", inert)


def _result(side: Shown, line: Line) -> str:
    """Figures alone, since a run's reason may quote its log."""
    if (run := side.run) is None:
        return f"probably {side.implied}" if side.implied else "not run"
    if side.passes and side.failures:
        return f"{side.failures:,} of {side.passes + side.failures:,} runs fail"
    figures = run.figures_in_words if run.failed or run.is_excused else []
    if line.decibels and "SNR" not in run.unmet:
        figures.append(run.similarity[-1])
    return f"{run.outcome} ({', '.join(figures)})" if figures else run.outcome
