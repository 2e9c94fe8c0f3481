"""What a check reports."""

import re
from enum import StrEnum
from typing import NamedTuple

from django.conf import settings
from django.db import connection

from tracker.base.text import clean, without_credentials


class Level(StrEnum):
    OK = "ok"
    UNCHECKED = "unchecked"
    WARNING = "warning"
    BROKEN = "broken"


class Finding(NamedTuple):
    level: Level
    subject: str
    text: str
    remedy: str = ""


def quoted(said: object) -> str:
    """Another program's words as a sentence, with no secret that it may have been given."""
    url = settings.REDIS_URL
    in_redis_url = re.findall(r"://[^:@/]*:(.+)@", url) + re.findall(r"[?&]password=([^&]+)", url)
    secrets = [connection.settings_dict.get("PASSWORD"), settings.GITHUB_TOKEN, settings.STORE_SECRET, *in_redis_url]
    text = without_credentials(str(said).strip().partition("\n")[0])
    for secret in filter(None, secrets):
        text = text.replace(str(secret), "***")
    return clean(" ".join(text.split()), 300).rstrip(".") + "."
