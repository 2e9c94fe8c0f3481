"""A fake GitHub on loopback, with faults on demand."""

import hashlib
import json
import re
import shlex
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt

from tests.integrations.schemas import shaped
from tests.integrations.world import BOT, Upstream, user

TOKEN, APP_TOKEN = "personal-token", "installation-token"
PAGE = 3  # small, so that every list is paged
ISSUE = re.compile(r"/repos/([^/]+/[^/]+)/(issues|pulls)/(\d+)(/\w+)?")


@dataclass
class Fault:
    """For the next requests that match. With no status there is no answer; with status 0, the usual one."""

    request: str  # a pattern for "METHOD path"
    status: int | None = None
    lands: bool = False
    times: int = 1
    headers: dict = field(default_factory=dict)
    message: str = "Fault"
    then: Callable = lambda: None  # what happens before the answer


def refusal(status, message, **headers):
    return status, shaped("BasicError", message=message), headers


class FakeGitHub:
    def __init__(self, prefix=""):
        self.issues, self.moved, self.faults, self.requests, self.tokens = [], {}, [], [], []
        self.lacks = None  # a pattern for endpoints that this server does not have
        self.writers = {"maintainer"}
        self.statuses = []  # each as it was posted, with its `sha`
        self.private = set()  # repositories
        self.most_results, self.searches_left = 1000, 30
        self.app_key = None
        self.not_modified = 0
        self.versions, self.retired, self.versions_asked = {"2022-11-28", "2026-03-10"}, set(), []
        self.mistakes = []
        self.downloads, self.download_tokens = {}, []  # by path: status, content and headers
        self._prefix = prefix
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.github = self
        self.url = f"http://127.0.0.1:{self._server.server_port}{prefix}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def add(self, number=77, body=None, **details):
        self.issues.append(Upstream(number, body, **details))
        return self.issues[-1]

    def attach(self, name, content):
        """Gives the link that GitHub would put in the text. It redirects, as theirs do."""
        link, stored = (f"/{place}/{len(self.downloads)}/{name}" for place in ("user-attachments/files", "storage"))
        self.downloads |= {link: (302, b"", {"Location": stored}), stored: (200, content, {})}
        return f"[{name}](https://github.com{link})"

    def move(self, upstream, repository, number):
        self.moved[upstream.repository, upstream.number] = upstream
        upstream.repository, upstream.number = repository, number

    def fail(self, *arguments, **details):
        self.faults.append(Fault(*arguments, **details))

    def writes(self):
        return [request.split()[0] for request in self.requests if re.match("(POST|PATCH) /repos", request)]

    def states_of(self, commit, context="allclose/kernels"):
        """Oldest first. GitHub shows the last."""
        return [each["state"] for each in self.statuses if (each["sha"], each["context"]) == (commit, context)]

    def handle(self, method, target, token, body, version):
        self.versions_asked.append(version)
        if version in self.retired:
            return refusal(410, "Gone")
        if version not in self.versions:
            errors = f'The "X-GitHub-API-Version" request header, "{version}", is not a supported version.'
            return 400, {"message": "Bad Request", "errors": errors}, {}
        parts = urlsplit(target)
        path = parts.path.removeprefix(self._prefix)
        self.requests.append(request := f"{method} {path}")
        self.tokens.append(token)
        fault = next((fault for fault in self.faults if fault.times and re.search(fault.request, request)), None)
        if fault is None:
            return self._answer(method, path, dict(parse_qsl(parts.query)), token, body)
        fault.times -= 1
        usual = (fault.lands or fault.status == 0) and self._answer(method, path, {}, token, body)
        fault.then()
        return usual if fault.status == 0 else fault.status and refusal(fault.status, fault.message, **fault.headers)

    def _answer(self, method, path, query, token, body):
        if self.lacks and re.search(self.lacks, path):
            return refusal(404, "Not Found")
        if path.startswith("/app") or path.endswith("/installation"):
            return self._as_app(path, token)
        login = {TOKEN: BOT, APP_TOKEN: "allclose[bot]"}.get(token)
        if not login and (token or method != "GET" or path == "/user"):
            return refusal(401, "Bad credentials")
        if path == "/user":
            return 200, shaped("PublicUser", login=login), {}
        if found := re.fullmatch(r"/repos/.+/collaborators/(.+)/permission", path):
            permission = "write" if found[1] in self.writers else "read"
            return 200, shaped("RepositoryCollaboratorPermission", permission=permission), {}
        if found := re.fullmatch(r"/repos/(.+)/issues", path):
            if method == "POST":
                assert set(body) == {"title", "body"}
                filed = self.add(100 + len(self.issues), repository=found[1], author=login, **body)
                filed.touch()
                return 201, filed.as_issue(), {}
            return self._list(found[1].lower(), path, query)
        if found := re.fullmatch(r"/repos/(.+)/pulls", path):
            return self._list_pulls(found[1].lower(), path, query)
        if method == "POST" and (found := re.fullmatch(r"/repos/.+/statuses/([0-9a-f]{40})", path)):
            return self._add_status(found[1], body)
        if method == "PATCH" and (found := re.fullmatch(r"/repos/.+/issues/comments/(\d+)", path)):
            return self._edit_comment(int(found[1]), body)
        if path == "/search/issues":
            return self._search(path, query)
        if not (found := ISSUE.fullmatch(path)):
            return refusal(404, "Not Found")
        place, tail = (found[1].lower(), int(found[3])), found[4] or ""
        if moved := self.moved.get(place):
            location = f"{self.url}/repos/{moved.repository}/issues/{moved.number}{tail}"
            return refusal(301, "Moved Permanently", Location=location)
        upstream = next((each for each in self.issues if (each.repository, each.number) == place), None)
        if upstream is None or upstream.deleted:
            return refusal(410, "This issue was deleted") if upstream else refusal(404, "Not Found")
        return self._about(upstream, f"{method} {found[2]}{tail}", path, query, login, body)

    def _list(self, repository, path, query):
        labels = set(query["labels"].split(",")) if "labels" in query else set()
        if repository in self.private:
            return refusal(404, "Not Found")
        wanted = [
            each
            for each in self.issues
            if each.repository == repository and labels <= set(each.labels) and not each.deleted
            if query.get("state", "open") in ("all", each.state) and each.updated_at >= query.get("since", "")
        ]
        status, page, headers = self._page(path, query, wanted if query.get("direction") == "asc" else wanted[::-1])
        return status, [each.as_issue() for each in page], headers

    def _list_pulls(self, repository, path, query):
        wanted = [
            each
            for each in self.issues
            if each.head and each.repository == repository and not each.deleted
            if query.get("state", "open") in ("all", each.state) and query.get("base", each.base) == each.base
        ]
        assert (query["sort"], query["direction"]) == ("updated", "desc")
        status, page, headers = self._page(path, query, sorted(wanted, key=lambda each: each.updated_at)[::-1])
        return status, [each.as_listed_pull() for each in page], headers

    def _add_status(self, commit, body):
        shaped("ReposOwnerRepoStatusesShaPostBody", **body)
        assert len(body["description"]) <= 140 and max(map(ord, body["description"])) < 2**16
        assert body.get("target_url", "http").startswith("http")
        self.statuses.append(body | {"sha": commit})
        return 201, shaped("Status", id=len(self.statuses), **body), {}

    def _edit_comment(self, comment_id, body):
        """Write permission is enough to edit anyone's."""
        assert set(body) == {"body"} and len(body["body"]) <= 65536
        for upstream in self.issues:
            for comment in upstream.comments:
                if comment["id"] == comment_id:
                    comment.update(body)
                    upstream.touch()
                    return 200, comment, {}
        return refusal(404, "Not Found")

    def _search(self, path, query):
        """It gives only its first results, and has a quota of its own."""
        if self.searches_left == 0:
            limit = {"resource": "search", "remaining": 0, "reset": int(time.time()) + 60}
            return refusal(403, "API rate limit exceeded", **{f"x-ratelimit-{key}": limit[key] for key in limit})
        self.searches_left -= 1
        words = shlex.split(query["q"])
        if {"is:issue", "is:pull-request"}.isdisjoint(words) or any(f"repo:{name}" in words for name in self.private):
            return refusal(422, "Validation Failed")
        assert (query["sort"], query["order"]) == ("created", "asc")
        found = [each for each in self.issues if not each.deleted and all(map(each.matches, words))]
        found.sort(key=lambda each: each.created_at)
        status, page, headers = self._page(path, query, found[: self.most_results])
        items = [each.as_search_result() for each in page]
        return status, shaped("SearchIssuesGetResponse200", total_count=len(found), items=items), headers

    def _about(self, upstream, request, path, query, login, body):
        match request:
            case "GET issues":
                return 200, upstream.as_issue(), {}
            case "GET pulls":
                return 200, upstream.as_pull(), {}
            case "GET issues/comments":
                return self._page(path, query, upstream.comments)
            case "GET issues/events" | "GET issues/timeline":
                schema = "IssueEvent" if request.endswith("events") else "StateChangeIssueEvent"
                events = [(1, "labeled", "triager"), *upstream.events]
                listed = [shaped(schema, id=id, event=event, actor=user(actor)) for id, event, actor in events]
                return self._page(path, query, listed)
            case "POST issues/comments":
                assert set(body) == {"body"} and len(body["body"]) <= 65536
                return 201, upstream.comment(login, body["body"]), {}
            case "PATCH issues":
                assert set(body) == {"state", "state_reason"} and not upstream.head
                upstream.turn(login, body["state"], body["state_reason"])
                return 200, upstream.as_issue(), {}
        raise AssertionError(request)

    def _as_app(self, path, token):
        claims = jwt.decode(token, self.app_key, ["RS256"])
        assert claims["iss"] == "12" and claims["exp"] - claims["iat"] <= 660
        if path == "/app":
            return 200, shaped("Integration", slug="allclose"), {}
        if path == "/app/installations/34/access_tokens":
            return 201, shaped("InstallationToken", token=APP_TOKEN), {}
        return (200, shaped("Installation", id=34), {}) if "/acme/" in path else refusal(404, "Not Found")

    def _page(self, path, query, items):
        page = int(query.get("page", 1))
        link = f'<{self.url}{path}?{urlencode(query | {"page": page + 1})}>; rel="next"'
        return 200, items[PAGE * (page - 1) : PAGE * page], {"Link": link} if len(items) > PAGE * page else {}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        github = self.server.github
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if self.path in github.downloads:
            github.download_tokens.append(token)
            self._send(*github.downloads[self.path])
            return
        try:
            answer = github.handle(self.command, self.path, token, body, self.headers["X-GitHub-Api-Version"])
        except Exception as mistake:
            github.mistakes.append(mistake)
            raise
        if not answer:
            return
        status, data, headers = answer
        content = json.dumps(data).encode()
        etag = f'W/"{hashlib.sha256(content).hexdigest()}"'
        if status == 200 and self.headers.get("If-None-Match") == etag:
            status, content = 304, b""
            github.not_modified += 1
        self._send(status, content, {**headers, "ETag": etag})

    def _send(self, status, content, headers):
        try:
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(content)}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)
        except ConnectionError:
            pass  # the client timed out, or was killed

    do_POST = do_PATCH = do_GET

    def log_message(self, *_):
        pass
