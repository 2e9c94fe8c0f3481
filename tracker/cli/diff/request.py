"""What `diff` was asked to do, the commands that do it again, and what must not be shown of it."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tracker.base.environments import check_paths, check_secret, checked_packages
from tracker.base.errors import UserError
from tracker.base.text import without_credentials
from workers.protocol import Against, Criteria, Environment
from workers.shared.imports import PACKAGES
from workers.shared.masking import SHORTEST_SECRET, Mask
from workers.shared.variables import IN_A_URL, LOOKS_SECRET, secrets_mask

Flags = Mapping[str, str | float | list[str] | None]  # as they were typed

PIN = re.compile(r"(?P<name>[\w.-]+) *== *(?P<version>[\w.]+)")
ABSOLUTE_PATH = re.compile(r"""(?<![\w./~])(?:/[^\s/'"`:,;()]+){2,}""")


@dataclass(frozen=True)
class Request:
    source: Path  # a model, or a folder in ONNX's test-data layout
    against: Against
    reference_model: Path | None
    inputs: list[str]
    shapes: dict[str, tuple[int, ...]]
    rtol: float | None
    atol: float | None
    criteria: Criteria
    environment: Environment
    revision: str | None
    timeout: float
    layers: bool
    reduce: Path | None
    report: Path | None
    case_flags: Flags  # those that `case add` takes too
    environment_flags: Flags  # those of `env add`

    @cached_property
    def model(self) -> Path:
        return self.source / "model.onnx" if self.source.is_dir() else self.source

    def command(self, *start: str | Path, flags: Flags) -> str:
        words = ["allclose", *map(str, start), *_words(flags)]
        return shlex.join(self.without_secrets(word) for word in words)

    def diff_command(self, case_flags: Flags | None = None) -> str:
        flags = {**(case_flags or self.case_flags), "--revision": self.revision, **self.environment_flags}
        return self.command("diff", self.source, flags=flags)

    def shareable(self, text: str) -> str:
        """A runtime's message, with no secret in it, and no folder of this machine that was not typed."""
        text = self.without_secrets(text)
        for model in filter(None, (self.model, self.reference_model)):
            for form in (model.absolute(), model.resolve()):
                text = text.replace(str(form), str(model))
        for folder, name in ((Path.cwd(), ""), (Path.home(), "~/")):  # apart, since they may hold spaces
            text = re.sub(rf"(?<![\w./]){re.escape(str(folder))}/", name, text) if folder.name else text
        return ABSOLUTE_PATH.sub(lambda found: self._shortened(found[0]), text)

    def _shortened(self, path: str) -> str:
        """A node's name looks like a path too, but lies in no folder."""
        is_typed = path.rstrip(".") in map(str, (self.model, self.reference_model))
        is_local = os.path.isdir(Path(path).parents[-2])  # noqa: PTH112, which takes any name without raising
        return Path(path).name if is_local and not is_typed else path

    def without_secrets(self, text: str) -> str:
        for mask in self._masks:
            text = mask.text(text)
        return without_credentials(text)

    @cached_property
    def _masks(self) -> tuple[Mask, Mask]:
        """A report is made to be passed on, so it also hides a key that was given as a plain setting."""
        environment = self.environment
        keys = [
            (name, key)
            for name, value in (*environment.variables.items(), *environment.options.items())
            for key in ([value] if LOOKS_SECRET.search(name) else IN_A_URL.findall(value))
            if len(key) >= SHORTEST_SECRET
        ]
        return secrets_mask(environment), Mask(keys)


def can_create(path: Path) -> bool:
    """Whether files can be made in this folder, which may have to be made first."""
    nearest = next(each for each in (path, *path.absolute().parents) if os.path.lexists(each))
    return os.path.isdir(nearest) and os.access(nearest, os.W_OK)  # noqa: PTH112


def pinned_release(backend: str | None, packages: list[str]) -> tuple[str | None, list[str]]:
    """`--with onnxruntime==1.29.0` means `--revision 1.29.0`. Gives that release, if any, and the other packages."""
    runtime = PACKAGES.get(backend or "onnxruntime")
    for package in packages:
        if (pin := PIN.fullmatch(package)) and pin["name"].lower() == runtime:
            return pin["version"], [each for each in packages if each != package]
    return None, packages


def environment_of(settings: dict[str, Any]) -> Environment:
    for name, value in settings.get("secrets", {}).items():
        check_secret(name, value)
        if not value:
            raise UserError("A secret has no value. Write --secret KEY=VALUE.")
    check_paths(settings.get("allowed_paths", []))
    backend, packages = settings.get("backend") or "onnxruntime", checked_packages(settings.get("packages", []))
    return Environment.model_validate(settings | {"name": "local", "backend": backend, "packages": packages})


def _words(flags: Flags) -> Iterator[str]:
    for flag, given in flags.items():
        for value in given if isinstance(given, list) else [] if given is None else [given]:
            yield from (flag, str(value))
