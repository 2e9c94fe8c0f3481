"""GitHub's rate limits, kept by all processes together."""

import re
import time
from datetime import datetime, timedelta

import httpx
from django.utils import timezone

from tracker.github.errors import RateLimited
from tracker.models import Outgoing, Quota

SECONDS_BETWEEN_WRITES = 1.0
COMMENTS_PER_HOUR = 400  # GitHub allows 500
UNNAMED_PAUSE_SECONDS = 60.0
LONGEST_PAUSE_SECONDS = 3700.0


def check_pause() -> None:
    until = _quota().paused_until
    if until and until > timezone.now():
        raise RateLimited(until)


def check_reply(reply: httpx.Response) -> None:
    """A limit comes as a 403 or a 429, with or without headers."""
    if reply.status_code not in (403, 429):
        return
    headers = reply.headers
    spent = headers.get("x-ratelimit-remaining") == "0"
    if (named := headers.get("retry-after", "")).isdecimal():
        seconds = float(named)
    elif spent and (reset := headers.get("x-ratelimit-reset", "")).isdecimal():
        seconds = max(float(reset) - time.time(), 0) + 1
    elif spent or named or reply.status_code == 429 or re.search(r"(?i)rate limit|abuse detection", reply.text):
        seconds = _longer_pause()
    else:
        return
    seconds = min(seconds, LONGEST_PAUSE_SECONDS)
    until = timezone.now() + timedelta(seconds=seconds)
    _store(paused_until=until, pause_seconds=seconds)
    raise RateLimited(until)


def await_turn_to_write() -> None:
    hour, now = timedelta(hours=1), timezone.now()
    recent = Outgoing.objects.filter(commented_at__gt=now - hour).order_by("-commented_at")
    for oldest in recent.values_list("commented_at", flat=True)[COMMENTS_PER_HOUR - 1 : COMMENTS_PER_HOUR]:
        raise RateLimited((oldest or now) + hour)
    if last := _quota().written_at:
        time.sleep(min(max(SECONDS_BETWEEN_WRITES - (now - last).total_seconds(), 0), SECONDS_BETWEEN_WRITES))


def note_write() -> None:
    _store(written_at=timezone.now())


def _longer_pause() -> float:
    last = _quota()
    again = last.paused_until and (timezone.now() - last.paused_until).total_seconds() < UNNAMED_PAUSE_SECONDS
    return max(UNNAMED_PAUSE_SECONDS, 2 * last.pause_seconds if again else 0)


def _quota() -> Quota:
    return Quota.objects.filter(pk=1).first() or Quota()


def _store(**values: datetime | float) -> None:
    Quota.objects.update_or_create(pk=1, defaults=values)
