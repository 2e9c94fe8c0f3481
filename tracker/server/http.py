"""The HTTP server: waitress, in threads of this process and of any processes forked from it."""

import multiprocessing
import socket
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from django.conf import settings
from django.core.handlers.wsgi import WSGIHandler
from django.db import connections
from django.http import HttpRequest, HttpResponseBase
from waitress import wasyncore
from waitress.server import create_server

from tracker.base.errors import UserError
from tracker.server import large_requests

LOOPBACK = "127.0.0.1"
THREADS = 12
THREADS_AMONG_SEVERAL = 6  # each thread keeps a database connection, and PostgreSQL allows 100 by default


class _RunnerRoutes(WSGIHandler):
    """Serves only the routes that runners use, so that the pages and the API are not imported."""

    def get_response(self, request: HttpRequest) -> HttpResponseBase:
        request.urlconf = "tracker.api.runner"
        return super().get_response(request)


@contextmanager
def http_server(
    host: str = LOOPBACK, port: int = 0, *, runners_only: bool = False, processes: int = 1
) -> Iterator[str]:
    """Serve the pages and the API, and give the address. Port 0 takes any free one."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (")[0]
        raise UserError(f"Cannot listen on {host}:{port}: {cause}. Choose another with --port.") from error
    application = _bodiless_heads(_RunnerRoutes() if runners_only else WSGIHandler())
    reachable = {"0.0.0.0": LOOPBACK, "::": "[::1]"}.get(host, f"[{host}]" if ":" in host else host)
    threads = THREADS if processes == 1 else THREADS_AMONG_SEVERAL
    with ExitStack() as stack:
        for _ in range(processes - 1):  # first, as forking is safe only before any thread starts
            stack.enter_context(_in_a_process(application, listener, threads))
        stack.enter_context(_in_threads(application, listener, threads))
        yield f"http://{reachable}:{listener.getsockname()[1]}"


@contextmanager
def _in_threads(application: WSGIApplication, listener: socket.socket, threads: int) -> Iterator[None]:
    """Waitress has no public way to stop from another thread, so this runs its loop and closes its connections.

    Cheroot can be stopped, but does not read a trusted proxy's headers. Gunicorn needs the main thread.
    """
    channels: dict[int, Any] = {}
    sizes: dict[str, Any] = {
        "max_request_body_size": large_requests.LARGEST + 1,
        "recv_bytes": 2**18,
        "outbuf_high_watermark": 2**21,  # each thread that has served a download keeps about this much memory
    }
    server: Any = create_server(
        application, map=channels, sockets=[listener], threads=threads, ident="", **sizes, **_proxy()
    )
    server.channel_class = large_requests.Channel
    stopping = threading.Event()

    def serve() -> None:
        while not stopping.is_set():
            wasyncore.loop(timeout=server.adj.asyncore_loop_timeout, map=channels, count=1)

    thread = threading.Thread(target=serve, name="http", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.task_dispatcher.shutdown(timeout=2)
        stopping.set()
        server.pull_trigger()
        thread.join(timeout=2)
        wasyncore.close_all(channels)  # last, as the trigger is one of them


@contextmanager
def _in_a_process(application: WSGIApplication, listener: socket.socket, threads: int) -> Iterator[None]:
    """It shares the socket, and ends with this process even if that is killed."""

    def serve() -> None:
        with suppress(KeyboardInterrupt), _in_threads(application, listener, threads):
            if parent := multiprocessing.parent_process():
                parent.join()

    connections.close_all()
    process = multiprocessing.get_context("fork").Process(target=serve, daemon=True)
    process.start()
    try:
        yield
    finally:
        process.terminate()
        process.join(timeout=5)


def _proxy() -> dict[str, Any]:
    """Another peer's headers change nothing. They are kept only for `explain_untrusted_proxy` to see."""
    if not settings.TRUSTED_PROXY:
        return {}
    return {
        "trusted_proxy": settings.TRUSTED_PROXY,
        "trusted_proxy_headers": {"x-forwarded-for", "x-forwarded-proto"},
        "clear_untrusted_proxy_headers": False,
    }


def _bodiless_heads(application: WSGIApplication) -> WSGIApplication:
    """Django leaves it to the server to drop the body of an answer to HEAD, and waitress does not."""

    def answer(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        body = application(environ, start_response)
        if environ["REQUEST_METHOD"] != "HEAD":
            return body
        getattr(body, "close", lambda: None)()
        return []

    return answer
