from django.http import HttpRequest

from tracker.access import Ability, may
from tracker.models import Environment
from tracker.text import without_credentials

SHORTEST_SECRET = 8  # hiding the "1" of DEBUG=1 would ruin a log and protect nothing


def secrets_hidden_from(request: HttpRequest) -> list[tuple[str, str]]:
    """The environments' variables, which only maintainers may see. The longest first, as one may hold another."""
    if may(request.user, Ability.CONFIGURE):
        return []
    variables = [pair for each in Environment.objects.values_list("variables", flat=True) for pair in each.items()]
    return sorted((pair for pair in variables if len(pair[1]) >= SHORTEST_SECRET), key=lambda pair: -len(pair[1]))


def redact(text: str, secrets: list[tuple[str, str]]) -> str:
    """What a runner printed may repeat a variable or a clone URL."""
    for name, value in secrets:
        text = text.replace(value, f"${name}")
    return without_credentials(text)
