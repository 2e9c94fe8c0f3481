"""Downloads that anyone may have: plotly.js from the installed package, and the harness for repeating a run by hand."""

import gzip
import io
import tarfile
from functools import cache
from importlib import metadata, resources
from pathlib import Path

from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.views.decorators.cache import cache_control, never_cache
from django.views.decorators.http import require_safe
from django.views.decorators.vary import vary_on_headers

from tracker.issues.downloads import download
from workers import harness

YEAR = 365 * 24 * 3600


# So that `python` is the chosen interpreter whatever its file is called, as on a runner.
PYTHON = b'#!/bin/sh\nexec "$ALLCLOSE_PYTHON" "$@"\n'


@cache
def plotly_path() -> str:
    return f"{reverse('plotly')}?v={metadata.version('plotly')}"


@require_safe
@vary_on_headers("Accept-Encoding")
@cache_control(public=True, max_age=YEAR, immutable=True)
def plotly(request: HttpRequest) -> HttpResponse:
    if "gzip" in request.headers.get("Accept-Encoding", ""):
        return HttpResponse(_compressed_plotly(), content_type="text/javascript", headers={"Content-Encoding": "gzip"})
    return HttpResponse(gzip.decompress(_compressed_plotly()), content_type="text/javascript")


@cache
def _compressed_plotly() -> bytes:
    return gzip.compress((resources.files("plotly") / "package_data/plotly.min.js").read_bytes(), compresslevel=6)


@never_cache
@require_safe
def harness_archive(_request: HttpRequest) -> HttpResponse:
    return download(_packed_harness(), "harness.tar.gz", "application/gzip")


@cache
def _packed_harness() -> bytes:
    folder = Path(harness.__file__).parent
    paths = [*folder.rglob("*.py"), *folder.glob("startup/bin/*")]
    files = {f"harness/{path.relative_to(folder)}": path.read_bytes() for path in paths}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, content in sorted((files | {"bin/python": PYTHON, "bin/python3": PYTHON}).items()):
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o644 if name.endswith(".py") else 0o755
            tar.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()
