"""Tries an environment on this machine, for `allclose doctor`."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from threading import Event

from workers.builds.git import GitRecipe
from workers.builds.recipe import Order
from workers.cache import Cache
from workers.confinement.launcher import Launcher
from workers.errors import InconclusiveError
from workers.interpreters import Interpreter
from workers.limits import Limits, cache_budget
from workers.protocol import Environment, Source
from workers.runs.models import ModelRunner
from workers.runs.provenance import with_origins
from workers.runs.stage import set_stage
from workers.slots import Slot


def load_backend(source: Source, environment: Environment, interpreter: Interpreter, home: Path) -> Mapping[str, str]:
    """Starts it in the revision's checkout just as a run does, and gives its versions and origins."""
    never, home = Event(), home.resolve()
    cache = Cache(home / "cache", cache_budget())
    order = Order(source, Launcher(environment, interpreter, home, never), cache)
    with (
        GitRecipe(order).built() as (build, _),
        cache.use("reproducers", never) as store,
        set_stage(order, build, store.folder, Limits.for_reproducers(), Slot(), network=True) as stage,
        closing(ModelRunner(stage)) as models,
    ):
        fields = with_origins(models.start(), build)
    if "reason" in fields:
        raise InconclusiveError(fields["reason"])
    return dict(fields["fingerprint"])
