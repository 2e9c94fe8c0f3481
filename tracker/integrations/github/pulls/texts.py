"""What a pull request is told. Anyone may read it, so it quotes no log, and shows names only as code."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from django.conf import settings
from django.db.models import Q
from django.urls import reverse

from tracker.base.text import clean, count
from tracker.investigations.trial_lines import Line, fixed_issues, lines_of
from tracker.issues.uploads.unmerged_results import results_for
from tracker.models import Issue, PullRequest, Trial
from tracker.review.comments import MOST_ROWS, code, figures_text, quoted, table

LONGEST_DESCRIPTION = 140  # of a status
LONGEST_COMMENT = 60_000  # GitHub takes 65,536 characters. A check alone is far shorter, as its rows are few.
MOST_TRIES = 5
TROUBLES = {
    "cannot be merged": "it cannot be merged into the branch",
    "does not build": "the merge does not build",
    "nothing compared": "no case could be compared",
}


def status(trial: Trial) -> tuple[str, str]:
    """GitHub's state, and its description. That holds no name, since GitHub refuses some characters there."""
    match trial.verdict or trial.state:
        case "waiting":
            state, words = "pending", "Waits for a maintainer to approve this commit."
        case "running":
            state, words = "pending", "Running the cases on the merge."
        case Trial.Verdict.PASSED:
            state, words = "success", f"{_good_news(trial).capitalize()}: {trial.summary}."
        case Trial.Verdict.BROKE:
            state, words = "failure", f"The merge breaks a case: {trial.summary}."
        case Trial.Verdict.CANCELLED:
            state, words = "error", "Not checked: a newer commit took its place, or the check was cancelled."
        case _:
            state, words = "error", f"Not checked: {_trouble(trial)}."
    return state, clean(words, LONGEST_DESCRIPTION)


def comment(pull: PullRequest) -> str:
    """The check of the head, CI's results, the last result while the head has none, and the answers to tries."""
    trials = pull.project.trials.filter(pull_repository__iexact=pull.repository, pull_number=pull.number)
    judged = trials.exclude(verdict__in=["", Trial.Verdict.CANCELLED]).order_by("-pk")
    sections = [_check(pull.trial, pull)] if pull.trial else []
    if from_ci := results_for(pull.project, pull.head, pull.number):
        sections.append(f"**Reported by CI** for {pull.head}, and no part of the status: {from_ci.summary}.")
    is_judged = pull.trial and pull.trial.verdict not in ("", Trial.Verdict.CANCELLED)
    if not is_judged and (earlier := judged.filter(issue=None).first()):
        sections.append(f"<details><summary>An earlier check</summary>\n\n{_check(earlier, pull)}\n\n</details>")
    newest = {each.issue_id: each for each in reversed(judged.exclude(issue=None)[:MOST_TRIES])}
    sections += [f"{answer(each)} {_link(each)}" for each in newest.values()]
    sizes = accumulate(map(len, sections))
    return _paragraphs(*(section for section, size in zip(sections, sizes, strict=True) if size <= LONGEST_COMMENT))


def answer(trial: Trial) -> str:
    """To `/allclose test`, about one issue."""
    assert trial.issue is not None
    lines = lines_of(trial)
    result = _trouble(trial) if trial.verdict == Trial.Verdict.ERROR else trial.summary
    return _paragraphs(
        f"**Tried** {_what(trial)}, on the cases of {quoted(trial.issue.title)}: {result}.",
        _table(lines, trial.pull_repository),
        "The issue closes only on evidence from the branch.",
    )


def url_of(trial: Trial) -> str:
    return f"{settings.SITE_URL}{_path(trial)}" if settings.SITE_URL else ""


def _check(trial: Trial, pull: PullRequest) -> str:
    name, commit = f"Allclose ({code(trial.project.name)})", trial.revision.name
    match trial.verdict or trial.state:
        case "waiting":
            return _paragraphs(
                f"**{name} waits for approval** of {commit}, which comes from outside this repository.",
                "Someone with write permission can read the commit, and then let it run with this comment:",
                f"```\n/allclose approve {commit}\n```",
                "An approval was ignored, since it did not give this commit's full id." if pull.was_misnamed else "",
                _link(trial),
            )
        case "running":
            return f"**{name} is checking** {commit}. {_link(trial)}"
        case Trial.Verdict.CANCELLED:
            return f"**{name} did not check** {commit}: the check was cancelled. {_link(trial)}"
    lines = lines_of(trial)
    if trial.verdict == Trial.Verdict.ERROR:
        news = f"**{name} could not check** {commit}: {_trouble(trial)}."
    else:
        broken = len({line.case for line in lines if line.change == "broke"})
        found = f"this breaks {count(broken, 'case')}" if trial.verdict == Trial.Verdict.BROKE else _good_news(trial)
        news = f"**{name}: {found}.** Checked {_what(trial)}: {trial.summary}."
    changed = [line for line in lines if line.change != "same" or line.caveat or line.test_changed]
    again = "Comment `/allclose test` to check it against the branch's newest commit."
    footer = f"{_link(trial)} {again}"
    return _paragraphs(news, _table(changed, pull.repository), *_lists(lines, pull.repository), footer)


def _what(trial: Trial) -> str:
    """GitHub makes a link of a bare commit id."""
    return f"{trial.revision.name}, merged into {code(trial.project.branch)} at {trial.base and trial.base.name}"


def _trouble(trial: Trial) -> str:
    """Never its `problem`, which may quote a log."""
    return TROUBLES.get(trial.summary, trial.summary)


def _good_news(trial: Trial) -> str:
    doubted = trial.tried.filter(Q(change="not compared") | (Q(change="same") & ~Q(caveat=""))).count()
    return f"no break was found, but {count(doubted, 'result')} may hide one" if doubted else "no case breaks"


def _table(lines: Sequence[Line], repository: str) -> str:
    rows = [
        (
            _change(line),
            f"{quoted(line.case.name)} {_reference(line.case.issue, repository)}",
            code(line.environment.name),
            figures_text(line.before),
            figures_text(line.after),
        )
        for line in lines[:MOST_ROWS]
    ]
    return table(["Change", "Case", "Environment", "Before", "After"], rows, total=len(lines)) if rows else ""


def _change(line: Line) -> str:
    change = f"**{line.change}**" if line.change == "broke" else line.change
    if not line.caveat:
        return change
    may_quote_a_runner = line.change in ("same", "not compared")
    return f"{change}: see the details" if may_quote_a_runner else f"{change}: {quoted(line.caveat)}"


def _lists(lines: Sequence[Line], repository: str) -> Iterator[str]:
    issues = [f"{quoted(issue.title)} {_reference(issue, repository)}" for issue in fixed_issues(lines)]
    yield _list("**Issues that this would fix.** Each stays open until the branch proves it.", issues)
    flagged = [f"{quoted(line.case.name)} on {code(line.environment.name)}" for line in lines if line.test_changed]
    yield _list("**Passes that come from a changed test.** None is a fix, so read the change to the test.", flagged)


def _list(heading: str, items: Sequence[str]) -> str:
    more = [f"And {len(items) - MOST_ROWS:,} more."] if len(items) > MOST_ROWS else []
    return "\n- ".join([heading, *items[:MOST_ROWS], *more]) if items else ""


def _reference(issue: Issue, repository: str) -> str:
    """GitHub reads #12 as its own number, and would leave a note on an issue of another repository."""
    if issue.upstream_number and issue.upstream_repository.lower() == repository.lower():
        return f"(#{issue.upstream_number})"
    name = f"Allclose issue {issue.number}"
    return f"([{name}]({settings.SITE_URL}{issue.get_absolute_url()}))" if settings.SITE_URL else f"({name})"


def _link(trial: Trial) -> str:
    return f"[Details, in Allclose]({url_of(trial)})." if settings.SITE_URL else f"Allclose: `{_path(trial)}`."


def _path(trial: Trial) -> str:
    return reverse("trial", settings.ROOT_URLCONF, args=[trial.pk])


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
