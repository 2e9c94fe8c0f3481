"""Taking a nightly from its own index, which serves nothing but the pre-releases that are asked of it by name."""

import re
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from workers.shared.masking import SHORTEST_SECRET

LOGIN = "NIGHTLY_LOGIN"  # what is shown in its place
OTHER_ORIGINS = ("UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS", "UV_TORCH_BACKEND")
UNRELEASED = re.compile(r"\d[-_.]?(a|b|rc|dev)|\+")  # in a version
SHORTEST_TOKEN = 16
WORD = re.compile(r"[a-z]{0,15}\d{0,4}|[A-Z]{1,8}\d{0,4}|([A-Z][a-z]{2,})+")  # as nightly, cu126, ORT or PublicPackages


class Origin(NamedTuple):
    """Where uv is to look. An address goes in a variable, since anyone can read a command line."""

    variables: dict[str, str]
    options: tuple[str, ...] = ()

    def instead_of(self, usual: dict[str, str]) -> dict[str, str]:
        kept = {name: value for name, value in usual.items() if not (self.variables and name in OTHER_ORIGINS)}
        return kept | self.variables


USUAL = Origin({})


def origins_of(index: str) -> list[Origin]:
    """As an index, and as a page of links. Either way PyPI is not asked, where anyone may have taken the name."""
    uncached = {"UV_NO_CACHE": "1"}  # a cached page holds its address
    return [
        Origin(uncached | {"UV_INDEX": index, "UV_DEFAULT_INDEX": index}, ("--index-strategy", "first-index")),
        Origin(uncached | {"UV_FIND_LINKS": index.replace(",", "%2C")}, ("--no-index",)),
    ]


def secrets_of(index: str) -> list[tuple[str, str]]:
    """Its login, whole and the password alone, and any token in its path. Each as written and as meant."""
    address = urlsplit(index)
    login = address.netloc.rpartition("@")[0]
    user, _, password = login.partition(":")
    parts = [login, password, *filter(_may_be_a_token, [user, *address.path.split("/")])]
    forms = dict.fromkeys(form for part in parts for form in (part, unquote(part)))
    return [(LOGIN, form) for form in forms if len(form) >= SHORTEST_SECRET]


def _may_be_a_token(text: str) -> bool:
    return len(text) >= SHORTEST_TOKEN and not all(map(WORD.fullmatch, re.split(r"[-_.]", text)))


def companions(prefix: Path, python: str) -> Iterator[str]:
    """What the installed packages need in a version that is itself unreleased, as torch's nightly needs its triton."""
    found = list(distributions(path=list(map(str, prefix.glob("lib/*/site-packages")))))
    installed = {canonicalize_name(each.name) for each in found}
    facts = {"python_version": ".".join(python.split(".")[:2]), "python_full_version": python, "extra": ""}
    for text in (text for each in found for text in each.requires or []):
        with suppress(InvalidRequirement):
            needed = Requirement(text)
            applies = needed.marker is None or needed.marker.evaluate(facts)
            least = (each.version for each in needed.specifier if each.operator not in ("<", "<=", "!="))
            if applies and canonicalize_name(needed.name) not in installed and any(map(UNRELEASED.search, least)):
                yield f"{needed.name}{needed.specifier}"
