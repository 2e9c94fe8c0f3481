from collections.abc import Callable

from django.http import HttpRequest, HttpResponse

Handler = Callable[[HttpRequest], HttpResponse]

# Plotly lays charts out with inline styles, and saves them as data and blob images.
POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)


def content_security_policy(get_response: Handler) -> Handler:
    def add_policy(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        response.headers.setdefault("Content-Security-Policy", POLICY)
        return response

    return add_policy


def name_untrusted_proxy(get_response: Handler) -> Handler:
    """Redirecting to HTTPS what came by HTTPS would go round in a circle, and say nothing of why."""

    def explain(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        unheeded = request.headers.get("X-Forwarded-Proto") == "https" and not request.is_secure()
        if unheeded and response.status_code == 301 and response["Location"].startswith("https:"):
            advice = f"If {request.META['REMOTE_ADDR']} is your TLS proxy, set ALLCLOSE_PROXY to that address.\n"
            return HttpResponse(advice, content_type="text/plain", status=400)
        return response

    return explain
