"""Text that looks like a secret, though nobody named it as one. Needs no database."""

import re

from tracker.text import without_credentials

HIDDEN = "[hidden]"
SIGNS = ("secret", "passw", "token", "key", "credential")

PASSWORD_IN_URL = re.compile(r"(?<=://)[^/\s@:]*:[^/\s@]+@")
ASSIGNMENT = re.compile(
    r"""
    (?P<name>
        (?: (?i: secret | passw(?:or)?d | token | credentials? | (?:api|access|private|secret)[_-]?key ) | _KEY )
        (?i: _(?:id|base|\d+) )?
    )
    (?P<sign> \\?["']\]?[ \t]*[:=] | [ \t]*= | (?<=[A-Z]): ) (?P<gap> [ \t]* )
    (?: (?P<quote> \\?["'] ) (?P<quoted> [^"'\n]{6,}? ) (?= (?P=quote) | $ )
      | (?P<bare> (?!=) [^\s"',;()\[\]{}]{6,} ) (?P<call> [(\[] )? )
    """,
    re.VERBOSE,
)
HARMLESS = re.compile(r"\$\w+|\[hidden\]|-?\d+\.\d[\d.e+-]*")


def without_likely_secrets(text: str) -> str:
    """Without the credentials of URLs, or what is assigned to a name such as HF_TOKEN."""
    if "@" in text:
        text = PASSWORD_IN_URL.sub("", without_credentials(text))
    if not _has_a_sign(text):
        return text
    return "\n".join(ASSIGNMENT.sub(_hide, line) if _has_a_sign(line) else line for line in text.split("\n"))


def _has_a_sign(text: str) -> bool:
    """Many times quicker than the pattern, which an upgrade would run over every log."""
    return any(map(text.lower().__contains__, SIGNS))


def _hide(found: re.Match[str]) -> str:
    if found["call"] or HARMLESS.fullmatch(found["quoted"] or found["bare"]):
        return found[0]
    return f"{found['name']}{found['sign']}{found['gap']}{found['quote'] or ''}{HIDDEN}"
