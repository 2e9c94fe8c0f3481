"""Sorting issues out, one at a time or in bulk. Each action writes one thing, so two people's changes both stand."""

from collections.abc import Iterable
from datetime import timedelta
from enum import StrEnum

from django.db import transaction
from django.utils import timezone

from tracker.actions.editing import editing, log_change
from tracker.actions.issues import close, hold, rearm, reopen
from tracker.actions.people import find_person
from tracker.errors import UserError
from tracker.masking.known import without_secrets
from tracker.models import BulkChange, Event, Issue, Label, Person
from tracker.text import clean

LONGEST_NOTE = 20_000
LONGEST_LABEL = 50
LONGEST_TITLE = 300
UNDO_WITHIN = timedelta(days=1)
OPEN, DISARMED = "open", "disarmed"


class Change(StrEnum):
    """What can be done in bulk, and the value that each takes."""

    ASSIGN = "assign"  # a person's name, or "" for nobody
    PRIORITISE = "prioritise"  # none, low, medium, high or urgent
    LABEL = "label"  # its name
    UNLABEL = "unlabel"
    HOLD = "hold"
    RELEASE = "release"
    CLOSE = "close"  # a resolution


def assign(issue: Issue, person: Person | None, actor: str) -> None:
    with editing(issue) as current:
        if current.assignee != person:
            current.assignee = person
            log_change(current, actor, f"Assigned to {person}" if person else "Unassigned")


def find_priority(name: str) -> Issue.Priority:
    try:
        return Issue.Priority[name.upper()]
    except KeyError:
        raise UserError(f"A priority is one of: {', '.join(Issue.Priority.names).lower()}.") from None


def prioritise(issue: Issue, priority: Issue.Priority, actor: str) -> None:
    with editing(issue) as current:
        if current.priority != priority:
            current.priority = priority
            log_change(current, actor, f"Set the priority to {priority.label.lower()}")


def label(issue: Issue, name: str, actor: str, labelled: bool = True) -> None:
    name = _label_name(name)
    with editing(issue) as current:
        if current.labels.filter(name=name).exists() == labelled:
            return
        stored, _ = Label.objects.get_or_create(name=name)
        if labelled:
            current.labels.add(stored)
        else:
            current.labels.remove(stored)
        log_change(current, actor, f"{'Added' if labelled else 'Removed'} the label {name}")


def note(issue: Issue, text: str, actor: str) -> Event:
    text = clean(without_secrets(text.replace("\r\n", "\n")).strip())
    if not 0 < len(text) <= LONGEST_NOTE:
        raise UserError(f"A note has from 1 to {LONGEST_NOTE:,} characters.")
    return issue.events.create(kind=Event.Kind.NOTE, text=text, actor=clean(actor, 200))


def retitle(issue: Issue, title: str, actor: str, was: str | None = None) -> None:
    """`was` is the title that the person saw, so that one written meanwhile is not overwritten."""
    title = clean(" ".join(without_secrets(title).split()))
    if not 0 < len(title) <= LONGEST_TITLE:
        raise UserError(f"A title has from 1 to {LONGEST_TITLE} characters.")
    with editing(issue) as current:
        if current.title == title:
            return
        if was is not None and was != current.title:
            raise UserError(f"Someone changed the title to “{current.title}” meanwhile.")
        log_change(current, actor, f"Changed the title from “{current.title}” to “{title}”")
        current.title = title


@transaction.atomic
def change_many(issues: Iterable[Issue], change: Change, value: str, actor: str) -> BulkChange:
    """All of them or none. Issues that are already so are left out of the result's `steps`."""
    if change in (Change.LABEL, Change.UNLABEL):
        value = _label_name(value)
    if change is Change.CLOSE and value not in Issue.Resolution.values:
        raise UserError("Choose how the issues close.")
    targets = {Change.LABEL: "yes", Change.UNLABEL: "", Change.HOLD: "yes", Change.RELEASE: ""}
    steps = []
    for issue in _locked(issue.pk for issue in issues):
        if change is Change.CLOSE and not issue.is_open:
            continue
        before = _read(issue, change, value)
        _write(issue, change, value, targets.get(change, value), actor)
        if (after := _read(issue, change, value)) != before:
            steps.append([issue.pk, before, after])
    BulkChange.objects.filter(created_at__lt=timezone.now() - UNDO_WITHIN).delete()
    return BulkChange.objects.create(kind=change, value=clean(value, 150), steps=steps, actor=clean(actor, 200))


@transaction.atomic
def undo(bulk: BulkChange, actor: str) -> int:
    """Put back the issues on which nobody has changed the same thing since, and say how many those are."""
    deleted, _ = BulkChange.objects.filter(pk=bulk.pk).delete()
    if not deleted:
        raise UserError("That change has been undone already.")
    change, steps = Change(bulk.kind), {pk: (before, after) for pk, before, after in bulk.steps}
    untouched = [issue for issue in _locked(steps) if _read(issue, change, bulk.value) == steps[issue.pk][1]]
    for issue in untouched:
        _write(issue, change, bulk.value, steps[issue.pk][0], actor)
    return len(untouched)


def _locked(ids: Iterable[int]) -> list[Issue]:
    return list(Issue.objects.select_for_update(no_key=True).filter(pk__in=list(ids)).order_by("pk"))


def _read(issue: Issue, change: Change, value: str) -> str:
    match change:
        case Change.ASSIGN:
            return issue.assignee.username if issue.assignee else ""
        case Change.PRIORITISE:
            return Issue.Priority(issue.priority).name
        case Change.LABEL | Change.UNLABEL:
            return "yes" if issue.labels.filter(name=value).exists() else ""
        case Change.HOLD | Change.RELEASE:
            return "yes" if issue.held else ""
        case Change.CLOSE:
            return issue.resolution or (DISARMED if issue.reopened_by_person else OPEN)


def _write(issue: Issue, change: Change, value: str, state: str, actor: str) -> None:
    match change:
        case Change.ASSIGN:
            assign(issue, find_person(state) if state else None, actor)
        case Change.PRIORITISE:
            prioritise(issue, find_priority(state), actor)
        case Change.LABEL | Change.UNLABEL:
            label(issue, value, actor, bool(state))
        case Change.HOLD | Change.RELEASE:
            hold(issue, actor, bool(state))
        case Change.CLOSE if state in (OPEN, DISARMED):
            reopen(issue, actor, "the closing was undone")
            if state == OPEN:
                rearm(issue, actor)
        case Change.CLOSE:
            try:
                close(issue, state, actor)
            except UserError as error:
                raise UserError(f"{issue}: {error}") from error


def _label_name(name: str) -> str:
    name = without_secrets(name)
    name = clean(" ".join(name.split())).lower()
    if not 0 < len(name) <= LONGEST_LABEL:
        raise UserError(f"A label has from 1 to {LONGEST_LABEL} characters.")
    return name
