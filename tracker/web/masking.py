"""Every page passes through here, so that a title or a test's name needs no filter of its own.

Text that a template cuts or renders as Markdown must go through `redact` first.
"""

import html
import re
from collections.abc import Callable

from django.http import HttpResponse

from tracker.listing.redaction import Redactor

# Our templates escape every < and " of what they show, so this much of HTML's syntax is enough.
PART = re.compile(
    r"(?P<script><script\b.*?</script>)|(?P<box><textarea\b[^>]*>)(?P<typed>[^<]*)|(?P<tag><[^>]*>)|[^<]+", re.DOTALL
)
ATTRIBUTE = re.compile(r'(?P<start> (?:(?P<read>title|aria-label)="|value="|href="[^"?]*\?))(?P<value>[^"]*)')


def mask_page(response: HttpResponse, redactor: Redactor) -> HttpResponse:
    """Links and classes stay as they are. What a form posts back loses only secrets: its view sees to the rest."""
    if not response.get("Content-Type", "").startswith("text/html"):
        return response
    page = response.content.decode()
    if redactor.text(whole := html.unescape(page)) == whole:
        return response

    def attribute(found: re.Match[str]) -> str:
        return found["start"] + _escaped(found["value"], redactor.text if found["read"] else redactor.secrets.text)

    def part(found: re.Match[str]) -> str:
        if found["script"]:
            return found[0]
        if found["box"]:
            return found["box"] + _escaped(found["typed"], redactor.secrets.text)
        return ATTRIBUTE.sub(attribute, found[0]) if found["tag"] else _escaped(found[0], redactor.text)

    response.content = PART.sub(part, page).encode()
    return response


def _escaped(text: str, hide: Callable[[str], str]) -> str:
    hidden = hide(bare := html.unescape(text))
    return text if hidden == bare else html.escape(hidden)
