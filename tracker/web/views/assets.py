"""plotly.js, straight from the installed package."""

import gzip
from functools import cache
from importlib import metadata, resources

from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.views.decorators.cache import cache_control
from django.views.decorators.http import require_safe
from django.views.decorators.vary import vary_on_headers

YEAR = 365 * 24 * 3600


@cache
def plotly_path() -> str:
    return f"{reverse('plotly')}?v={metadata.version('plotly')}"


@require_safe
@vary_on_headers("Accept-Encoding")
@cache_control(public=True, max_age=YEAR, immutable=True)
def plotly(request: HttpRequest) -> HttpResponse:
    if "gzip" in request.headers.get("Accept-Encoding", ""):
        return HttpResponse(_compressed(), content_type="text/javascript", headers={"Content-Encoding": "gzip"})
    return HttpResponse(gzip.decompress(_compressed()), content_type="text/javascript")


@cache
def _compressed() -> bytes:
    return gzip.compress((resources.files("plotly") / "package_data/plotly.min.js").read_bytes(), compresslevel=6)
