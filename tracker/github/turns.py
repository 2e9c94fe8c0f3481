"""Closes and reopens upstream: which were ours, and what a person's mean here."""

from tracker import lifecycle
from tracker.github.history import note
from tracker.github.payloads import User
from tracker.github.reading import Snapshot
from tracker.models import Issue, Outgoing, Thread

OPEN, CLOSED = Issue.UpstreamState.OPEN, Issue.UpstreamState.CLOSED


def follow_turns(issue: Issue, thread: Thread, snapshot: Snapshot) -> None:
    upstream = snapshot.issue
    turns = snapshot.turns[-1:] if thread.is_unread else snapshot.turns[thread.turns :]
    for turn in turns:
        state = CLOSED if turn.event == "closed" else OPEN
        if state != issue.upstream_state:
            _turn(issue, thread, state, turn.actor)
        elif (
            turn.actor.login
            and not issue.outgoing.filter(changed_state=True, author__in=[turn.actor.login, ""]).exists()
        ):
            thread.closed_by_us = False  # a person was quicker, so our write changed nothing
    # Some servers list no events, and a list may lag. Then the state and its reason are all there is.
    if upstream.state == CLOSED and issue.upstream_state != CLOSED:
        _turn(issue, thread, CLOSED, upstream.closed_by)
    elif upstream.state == OPEN:
        newly_reopened = not turns and upstream.state_reason == "reopened" != thread.state_reason
        if newly_reopened or issue.upstream_state == CLOSED:
            _turn(issue, thread, OPEN, User())
    issue.upstream_state = upstream.state
    thread.turns, thread.state_reason = max(len(snapshot.turns), thread.turns), upstream.state_reason[:40]


def record_own_turn(issue: Issue, thread: Thread, message: Outgoing) -> None:
    closes = message.action == Outgoing.Action.CLOSE
    issue.upstream_state = CLOSED if closes else OPEN
    thread.closed_by_us, thread.state_reason = closes, "completed" if closes else "reopened"
    thread.etag = ""
    issue.outgoing.filter(pk=message.pk).update(in_doubt="", changed_state=True)
    note(issue, f"{'Closed' if closes else 'Reopened'} {thread.repository}#{thread.number}")


def _turn(issue: Issue, thread: Thread, state: str, actor: User) -> None:
    # The owner of a personal token acts under our name, so a turn is ours only if a write of ours awaits its answer.
    action = Outgoing.Action.CLOSE if state == CLOSED else Outgoing.Action.REOPEN
    awaited = issue.outgoing.filter(state=Outgoing.State.PENDING, action=action, in_doubt=Outgoing.Write.STATE).first()
    if awaited and (actor.login == awaited.author or not (actor.login and awaited.author)):
        record_own_turn(issue, thread, awaited)
        return
    issue.upstream_state, thread.closed_by_us = state, False
    if state == CLOSED:
        note(issue, "Closed upstream", actor.name)
    elif issue.is_open or issue.resolution == Issue.Resolution.FIXED or (issue.is_tested and not thread.is_unread):
        lifecycle.reopen_by_person(issue, "Reopened upstream", actor.name)
    else:
        note(issue, "Reopened upstream", actor.name)
