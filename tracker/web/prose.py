"""Other people's Markdown, as HTML that can run nothing and load nothing."""

import re
from functools import lru_cache

from django.utils.safestring import SafeString
from markdown_it import MarkdownIt

FEW_LINES = 5

_markdown = (
    MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"]).disable("image")
)


@lru_cache(maxsize=256)
def render_markdown(text: str) -> SafeString:
    return SafeString(_markdown.render(text).replace("<a href=", '<a rel="nofollow noreferrer" href='))


def plain(log: str) -> str:
    """Without a terminal's colour codes."""
    return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", log)


def is_prose(text: str) -> bool:
    """A bare log is not: Markdown would make headings and emphasis of its rules and underscores."""
    fences = re.findall(r"^ {0,3}```[\w+-]*\s*$", text, flags=re.MULTILINE)
    return len(fences) == text.count("```") > 0 or text.strip().count("\n") < FEW_LINES
