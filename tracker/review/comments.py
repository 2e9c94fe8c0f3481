"""The text of our comments on GitHub. Of what users and logs wrote, only names appear, and only as code."""

import re
import secrets
from collections.abc import Iterable, Sequence

from django.conf import settings

from tracker.base.text import clean, count, figure
from tracker.models import CaseStatus, Issue, Outgoing, Revision, Run
from tracker.policy.causes import CAUSES, sentence_for
from tracker.policy.types import Status
from tracker.review.findings import concluded, newest_findings, shown_diagnosis
from tracker.security.masking import for_outsiders
from workers.harness.summary import MISPLACED, NON_FINITE
from workers.harness.verdict.conclusion import ASSERTIONS
from workers.protocol import FAILURES, Outcome

MARKER = re.compile(r"<!-- allclose:[0-9a-f]{32} -->")
MOST_ROWS = 20
ZERO_WIDTH_SPACE = "\u200b"


def new_marker() -> str:
    return f"<!-- allclose:{secrets.token_hex(16)} -->"


def compose(issue: Issue, action: str, marker: str) -> str:
    """The comment that the issue is fixed or, if it is open, that it fails again."""
    required = CaseStatus.objects.filter(case__issue=issue, required=True).order_by("case", "environment")
    statuses = list(required.select_related("case", "environment"))
    if issue.is_open:
        statuses = [each for each in statuses if each.status == Status.FAILING] or statuses
        cause = f", broken by {_span(issue.broken_from, issue.broken_by)}" if issue.broken_by else ""
        news = f"**This fails again**{cause}. Confirmed on {_environments(statuses)}."
    else:
        news = f"{_fix(issue)} Confirmed on {_environments(statuses)}. {issue.flake_text}".strip()
    rows, failures, bases = [], [], []
    for status in statuses[:MOST_ROWS]:
        before, after = _before_and_after(status, regressed=issue.is_open)
        rows.append(
            [quoted(status.case.name), code(status.environment.name), figures_text(before), figures_text(after)]
        )
        if after and after.basis not in ("", ASSERTIONS):
            bases.append(f"- {quoted(status.case.name)} on {code(status.environment.name)}: {after.basis_text}")
        failures.append((status, after if issue.is_open else before))
    runs = table(["Case", "Environment", "Before", "After"], rows, total=len(statuses))
    footer = link_to(issue)
    if action == Outgoing.Action.CLOSE:
        footer += " If a person reopens this, Allclose leaves it open."
    paragraphs = news, runs, "\n".join(bases), _diagnoses(failures), explain(issue), footer, marker
    return "\n\n".join(filter(None, paragraphs))


def is_outdated(comment: str, issue: Issue) -> bool:
    """Since it was composed, a force-push may have renamed the fix, a tag may have come, or an experiment ended."""
    return (issue.fixed_by is not None and f"{_fix(issue)} Confirmed" not in comment) or explain(issue) not in comment


def table(headings: Sequence[str], rows: Iterable[Iterable[str]], total: int) -> str:
    """In Markdown. `rows` are the first MOST_ROWS of `total`, and their cells are already safe."""
    head, *body = (f"| {' | '.join(cells)} |" for cells in (headings, *rows))
    more = f"\n\nAnd {count(total - MOST_ROWS, 'more row')}." if total > MOST_ROWS else ""
    return "\n".join([head, "|" + "---|" * len(headings), *body]) + more


def explain(issue: Issue) -> str:
    """What experiments found, if anything."""
    lines = []
    for finding in newest_findings(issue)[:MOST_ROWS]:
        experiment = finding.experiment
        where = f"{quoted(experiment.case.name)} on {code(experiment.run.environment.name)}"
        label = f" {code(experiment.label)}." if experiment.label in CAUSES else ""
        lines.append(f"- {where} at {code(str(experiment.run.revision))}:{label} {sentence_for(finding.found, quoted)}")
    return "\n".join(["**By experiment**", *lines]) if lines else ""


def figures_text(run: Run | None) -> str:
    if run is None:
        return "none"
    tests = f" with the test of {code(str(run.tests_from))}" if run.crossed else ""
    parts = [f"{run.outcome} at {code(str(run.revision))}{tests}"]
    if run.unmet or run.is_excused:
        parts += filter(None, [run.unmet])
    elif run.mismatched is not None and run.total:
        parts.append(f"{run.mismatched:,} of {run.total:,} wrong")
    elif run.mismatch_percent is not None:
        parts.append(f"{figure(run.mismatch_percent)}% wrong")
    if run.diagnosis == NON_FINITE:
        return ", ".join(parts if MISPLACED in run.unmet else [*parts, MISPLACED])
    differences = {"max abs": run.max_abs_diff, "max rel": run.max_rel_diff}
    parts += [f"{label} {figure(value)}" for label, value in differences.items() if value is not None]
    parts += [words for words in run.similarity if words.split()[0] not in run.unmet]
    return ", ".join(parts)


def link_to(issue: Issue) -> str:
    path = issue.get_absolute_url()
    return f"[Every run, in Allclose]({settings.SITE_URL}{path})." if settings.SITE_URL else f"Allclose: `{path}`."


def quoted(text: str, limit: int = 150) -> str:
    """For whatever comes from a log, a model or a title, and so may repeat a secret or a variable."""
    return code(for_outsiders(text), limit)


def code(text: str, limit: int = 150) -> str:
    """A code span that nothing can leave, nor its table cell. It would ping nobody even as plain text."""
    printable = "".join(character if character.isprintable() else " " for character in clean(text, limit))
    inert = re.sub(
        r"@|#(?=\d)|<(?=!)|(?i:\bGH)(?=-\d)|:(?=//)", rf"\g<0>{ZERO_WIDTH_SPACE}", " ".join(printable.split())
    )
    return "`" + (inert.replace("`", "'").replace("|", "¦") or "?") + "`"


def _environments(statuses: list[CaseStatus]) -> str:
    return ", ".join(map(code, sorted({status.environment.name for status in statuses})))


def _fix(issue: Issue) -> str:
    fixed = f"**Fixed by** {_span(issue.fixed_from, issue.fixed_by)}."
    return f"{fixed} The first tag that holds it is {code(issue.fixed_in)}." if issue.fixed_in else fixed


def _span(first: Revision | None, last: Revision | None) -> str:
    return _revision(last) if first in (None, last) else f"one of {_revision(first)} to {_revision(last)}"


def _revision(revision: Revision | None) -> str:
    """GitHub makes a link of a bare commit id."""
    name = revision.name if revision else ""
    if revision and revision.is_pre_release:
        return f"the pre-release {code(name)}"
    return name if re.fullmatch(r"[0-9a-f]{40,}", name) else code(name)


def _before_and_after(status: CaseStatus, regressed: bool) -> tuple[Run | None, Run | None]:
    epoch = status.run.epoch if status.run else status.case.epoch
    runs = status.case.runs.filter(environment=status.environment, epoch=epoch, voided=False)
    runs = runs.exclude(revision__position=None).select_related("revision").defer(*Run.BULKY)
    after = runs.filter(pk=status.run_id).first() if status.run_id else None
    earlier = runs.filter(revision__position__lt=after.revision.position) if after else runs
    before = earlier.filter(outcome__in=[Outcome.PASS] if regressed else FAILURES).order_by("revision__position", "pk")
    return before.last(), after


def _diagnoses(failures: list[tuple[CaseStatus, Run | None]]) -> str:
    """As code, since the sentence comes from the reproducer's own process."""
    lines = [
        f"- {quoted(status.case.name)} on {code(status.environment.name)}: "
        f"{code(run.diagnosis)}. {quoted(run.diagnosis_text, limit=300)}"
        for status, run in failures
        if run and run.diagnosis and shown_diagnosis(run, concluded().filter(case=run.case_id)).label == run.diagnosis
    ]
    return "\n".join(["**From the tensors**", *lines]) if lines else ""
