"""Paying once, before the first request, for what would otherwise stall somebody's page."""

import gc
from pathlib import Path

from django.template import Engine
from django.urls import reverse

YOUNG_OBJECTS = 2000  # with as many as suit a short command, each collection stalls all requests for 0.1 s


def warm_up() -> None:
    """Before the server forks, so that its processes share all this."""
    reverse("overview")  # imports every view
    engine = Engine.get_default()
    for folder in map(Path, engine.dirs):
        for template in folder.rglob("*.html"):
            engine.get_template(template.relative_to(folder).as_posix())
    # Modules and templates live for ever, and looking through them is most of a full collection.
    gc.freeze()
    gc.set_threshold(YOUNG_OBJECTS)
