from datetime import datetime
from typing import NamedTuple


class Listed(NamedTuple):
    """A revision as its source tells of it."""

    name: str
    dated: datetime | None
    subject: str = ""
