"""Every route, as everyone, and with bad input. A new route fails here until it has a line in `expectations`."""

import io
from contextlib import contextmanager

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from tests.api.world import REPORT, ROLES, Caller, strict_json
from tracker.api.urls import api
from tracker.issues import actions, people, projects, triage
from tracker.models import Environment, Issue, Outgoing, Person, Project, Token
from tracker.review.issue import review_issue

READER, VIEWER, TRIAGER, MAINTAINER = range(4)
PROJECT = "projects/{project}"
ISSUE, REVISION = PROJECT + "/issues/{number}", PROJECT + "/revisions/{revision}"


def expectations(world):
    """Each route's least role, a good body, and what its path needs beyond `parts`."""
    reading = [
        *("projects", PROJECT, PROJECT + "/environments", PROJECT + "/revisions", PROJECT + "/inbox", "queues"),
        *("issues", "needs", "labels", "events", "reports/{report}", PROJECT + "/builds"),
        *(ISSUE + end for end in ("", "/blockers", "/cases", "/events", "/outgoing", "/reports", "/runs")),
        *(REVISION + end for end in ("", "/fixed", "/broken", "/builds", "/events", "/runs")),
        *("cases/{case}/advice", PROJECT + "/creeping"),
        *(REVISION + "/changes", REVISION + "/compare/{base}"),
        *("cases/{case}", "cases/{case}/runs", "cases/{case}/reproducer", "runs/{run}", "runs/{run}/reproducer"),
    ]
    new_project = {"name": "more", "kind": "git", "location": world.project.location}
    project_change = {"name": "other", "mode": "close", "poll_seconds": 9, "test_paths": ["t"], "webhook_url": ""}
    digest = world.case.reproducer.blob_id
    new_case = {"name": "conv", "reproducer": {"command": "true"}, "rtol": 0.1, "timeout": 5, "expect": "ok"}
    return {f"GET {path}": (READER,) for path in reading} | {
        **{f"GET {path}": (READER,) for path in (PROJECT + "/sweeps", PROJECT + "/drafts", ISSUE + "/trials")},
        **{f"GET {PROJECT}/backlog{end}": (READER,) for end in ("", "/markdown", "/approvals")},
        f"POST {PROJECT}/backlog/approvals": (MAINTAINER, {"cases": [{"case": world.case.pk, "digest": digest}]}),
        f"GET {PROJECT}/backlog/imports": (TRIAGER,),
        f"POST {PROJECT}/backlog/imports": (TRIAGER, {"source": "acme/kernels", "labels": ["a"], "search": "nan"}),
        "GET backlog-imports/{import_id}": (TRIAGER,),
        "POST backlog-imports/{import_id}/stop": (TRIAGER,),
        f"GET {PROJECT}/runtimes": (READER,),
        f"PUT {PROJECT}/runtimes/{{runtime}}": (MAINTAINER, {"history": 3}),
        f"DELETE {PROJECT}/runtimes/{{runtime}}": (MAINTAINER,),
        "GET cases/{case}/runtimes": (READER, None, {"case": world.model.pk}),
        "POST cases/{case}/runtimes/{runtime}/track": (TRIAGER, None, {"case": world.model.pk}),
        "GET sweeps/{sweep}": (READER,),
        f"POST {REVISION}/compare/{{base}}": (TRIAGER,),
        "GET trials/{trial}": (READER,),
        f"POST {PROJECT}/sweeps": (TRIAGER, {"revision": world.new, "environments": ["local"], "match": "abs"}),
        "POST drafts/{draft}/accept": (TRIAGER, {"file_upstream": False}),
        "POST drafts/{draft}/dismiss": (TRIAGER,),
        "POST drafts/{draft}/restore": (TRIAGER,),
        f"POST {ISSUE}/trials": (TRIAGER, {"ref": "main"}),
        "POST trials/{trial}/approve": (MAINTAINER, {"commit": world.old}),
        **{f"GET {path}": (READER,) for path in (PROJECT + "/checks", "checks/{trial}", "checks/{trial}/cases")},
        f"POST {PROJECT}/checks": (TRIAGER, {"ref": "main"}),
        "POST checks/{trial}/approve": (MAINTAINER, {"commit": world.old}),
        "POST checks/{trial}/cancel": (TRIAGER,),
        "POST checks/{trial}/withdraw": (TRIAGER,),
        "GET experiments/{experiment}/minimal": (READER,),
        "POST experiments/{experiment}/minimal/track": (TRIAGER,),
        "GET me": (VIEWER,),
        "GET views": (VIEWER,),
        "POST views": (VIEWER, {"name": "Gemm", "query": "label=gemm", "replace": False}),
        "DELETE views/{view}": (VIEWER,),
        "GET tokens": (VIEWER,),
        "POST tokens": (VIEWER, {"name": "ci", "kind": "api"}),
        "DELETE tokens/{token}": (VIEWER,),
        "GET assignees": (TRIAGER,),
        "POST parse": (TRIAGER, {"text": REPORT}),
        f"POST {PROJECT}/imports": (TRIAGER, {"text": REPORT, "issue": 9}),
        f"POST {PROJECT}/uploads": (TRIAGER, {"file": io.BytesIO(REPORT.encode())}, {"query": "?revision=HEAD"}),
        "POST inbox/{group}/accept": (TRIAGER, {"issue": 1, "title": "Pool"}),
        "POST inbox/{group}/dismiss": (TRIAGER,),
        "POST inbox/{group}/restore": (TRIAGER,),
        "GET uploads/{upload}/text": (MAINTAINER,),
        f"POST {PROJECT}/issues": (TRIAGER, {"title": "Conv"}),
        f"PATCH {ISSUE}": (TRIAGER, {"title": "Dense", "priority": "high", "assignee": "viewer", "add_labels": ["a"]}),
        f"POST {ISSUE}/close": (TRIAGER, {"resolution": "duplicate", "duplicate_of": 2, "reason": "The same"}),
        f"POST {ISSUE}/reopen": (TRIAGER, {"reason": "It is back"}, {"number": 2}),
        f"POST {ISSUE}/rearm": (TRIAGER,),
        f"POST {ISSUE}/recheck": (TRIAGER,),
        f"PUT {ISSUE}/upstream": (TRIAGER, {"repository": "acme/kernels", "number": 5}),
        f"POST {ISSUE}/notes": (TRIAGER, {"text": "Looking"}),
        f"POST {ISSUE}/cases": (TRIAGER, new_case),
        "POST bulk-changes": (TRIAGER, {"issues": [world.issue.pk], "change": "assign", "value": "viewer"}),
        "POST bulk-changes/{change}/undo": (TRIAGER,),
        "PATCH cases/{case}": (TRIAGER, {"waived": True, "required_environments": ["local"], "issue": 2}),
        "PUT cases/{case}/tolerance": (TRIAGER, {"rtol": 0.1, "atol": 0, "reason": "float16"}),
        "POST cases/{case}/recheck": (TRIAGER,),
        "PUT cases/{case}/reproducer": (TRIAGER, {"script": "print(1)"}),
        "POST cases/{case}/reproducer": (TRIAGER, {"file": io.BytesIO(b"print(1)")}, {"query": "?kind=script"}),
        "POST runs/{run}/void": (TRIAGER, {"reason": "Bad driver"}),
        "POST runs/{run}/restore": (TRIAGER,),
        "POST runs/{run}/accept": (TRIAGER,),
        "POST cases/{case}/approve": (MAINTAINER, {"digest": digest}),
        f"POST {ISSUE}/approve-head": (MAINTAINER, {"commit": "f" * 40}, {"number": 3}),
        "POST projects": (MAINTAINER, new_project),
        f"PATCH {PROJECT}": (MAINTAINER, project_change),
        f"POST {PROJECT}/environments": (MAINTAINER, {"name": "gpu", "variables": {"A": "1"}}),
        f"PATCH {PROJECT}/environments/{{environment}}": (MAINTAINER, {"name": "a", "device": "cuda", "retired": True}),
        f"DELETE {PROJECT}": (MAINTAINER, None, {"query": "?confirm=kernels"}),
        f"DELETE {PROJECT}/environments/{{environment}}": (MAINTAINER, None, {"query": "?confirm=local"}),
        "GET attachments/{attachment}": (MAINTAINER,),
        "GET people": (MAINTAINER,),
        "POST people": (MAINTAINER, {"name": "newcomer", "role": "triager"}),
        "PATCH people/{name}": (MAINTAINER, {"role": "triager", "active": False}),
        "POST people/{name}/sign-in-link": (MAINTAINER,),
    }


def parts(world, role="maintainer"):
    own = {"view": world.views[role].pk, "token": world.people[role].tokens.first().pk}
    ids = {"case": world.case.pk, "run": world.run.pk, "report": world.report.pk, "change": world.bulk.pk}
    ids |= {"group": world.group.pk, "upload": world.group.tests.get().latest_id}
    ids |= {"sweep": world.sweep.pk, "draft": world.draft.pk, "trial": world.trial.pk}
    ids |= {"experiment": world.experiment.pk, "import_id": world.bulk_import.pk}
    file = {"blob": world.case.reproducer.blob, "size": 4}
    ids |= {"attachment": world.case.reproducer.attachments.get_or_create(path="a.onnx", **file)[0].pk}
    names = {"project": "kernels", "environment": "local", "name": "viewer", "revision": world.new, "base": world.old}
    return {"number": 1, "query": "", "runtime": "followed", **own, **ids, **names}


def requests(world, role="maintainer"):
    for route, expected in expectations(world).items():
        least, body, special = expected + (None, {})[len(expected) - 1 :]
        method, path = route.split()
        yield least, method, path + "{query}", parts(world, role) | special, body


@contextmanager
def undone():
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


def test_every_route_has_an_expectation(world):
    routes = {
        f"{method} {path}".replace("{path:", "{")
        for _, router in api._routers
        for path, view in router.path_operations.items()
        for operation in view.operations
        for method in operation.methods
    }
    assert routes == set(expectations(world))


@pytest.mark.parametrize("public", [False, True])
@pytest.mark.slow
def test_each_role_may_do_just_what_it_should(world, settings, public):
    settings.PUBLIC = public
    Project.objects.update(public_logs=True)  # tests/masking has the public of a project that keeps them
    world.project.environments.create(name="spare", retired=True)  # as the only one cannot be deleted
    runner = Caller(people.add_runner_token("runner")[1])
    world.anyone.client.force_login(world.people["maintainer"])  # a browser's session counts for nothing
    for least, method, path, values, body in requests(world):
        url = path.format(**values)
        runner.refused(method, url, body, status=401)
        if public and least == READER:
            assert world.anyone.send(method, url).status_code == 200, url
        else:
            world.anyone.refused(method, url, body, status=401)
    for rank, role in enumerate(ROLES[:1] if public else ROLES, VIEWER):
        for least, method, path, values, body in requests(world, role):
            with undone():
                answer = getattr(world, role).send(method, path.format(**values), body)
            assert answer.status_code in ((200, 201, 202, 204) if rank >= least else (403,)), (role, method, path)


def test_a_bad_path_or_query_is_refused_in_json(world):
    for _, method, path, values, body in requests(world):
        for name in (name for name in values if name != "query" and f"{{{name}}}" in path):
            answer = world.maintainer.send(method, path.format(**values | {name: "%00"}), body)
            assert answer.status_code in (400, 404), (method, path, name)
            world.maintainer.refused(method, path.format(**values | {name: 10**30}), body, status=404)
    for query in ("limit=0", "limit=201", f"cursor={10**30}", "cursor=-1", "state=%00", "sort=title", "needs=x"):
        assert world.viewer.refused("GET", f"issues?{query}").startswith(f"Bad {query.partition('=')[0]}: ")
    assert world.viewer.items("issues?q=%00&label=%00&assignee=%00&operator=%00") == []
    assert world.viewer.items(f"cases/{world.case.pk}/runs?environment=%00") == []
    world.viewer.refused("POST", "nothing", status=404)
    world.viewer.refused("PUT", "issues", status=405)


@pytest.mark.slow
def test_a_bad_value_in_any_body_is_never_a_fault(world):
    for _, method, path, values, body in requests(world):
        if not body or "file" in body:
            continue
        url = path.format(**values)
        for broken in (b"{", b"[]", b"\xff", b"[" * 100_000, body | {"misspelt": 1}):
            world.maintainer.refused(method, url, broken)
        for key in body.keys() - {"location"}:  # git would look for whatever it names
            text = "\0\ud800" * 300
            like = {str: [text], list: [[text], [10**30]], dict: [{"command": text}]}
            for bad in like.get(type(body[key]), [10**30, -1, float("nan")]):
                with undone():
                    answer = world.maintainer.send(method, url, body | {key: bad})
                assert answer.status_code < 300 or "\n" not in strict_json(answer)["detail"]
                assert answer.status_code in (200, 201, 202, 400), (url, key)


def test_a_name_too_long_for_git_is_refused(world):
    name = "9" * 200_000
    world.triager.refused("PATCH", f"cases/{world.case.pk}", {"known_bad": name})
    for key in ("location", "branch", "since", "onnx_version"):
        assert world.maintainer.refused("PATCH", "projects/kernels", {key: name}).startswith(f"Bad {key}: ")


@pytest.mark.slow
def test_no_list_makes_more_queries_when_it_is_longer(world):
    def grow(number):
        case = world.tracked.add(name=f"case {number}")
        for each in (case, world.tracked.add(issue=number)):
            run = world.add_run(each, world.new, job_number=each.pk)
            review_issue(each.issue_id, schedule=False)
            event = each.issue.events.create(kind="note", text="", run=run, revision=run.revision)
            Outgoing.objects.create(issue=each.issue, event=event, number=1, action="close", state="sent")
        person = people.add_person(f"person{number}", Person.Role.VIEWER)
        Token.issue(Token.Kind.API, name="ci", person=person, project=world.project)
        projects.add_environment(world.project, Environment(name=f"gpu{number}"))
        Project.objects.create(name=f"project{number}", kind="git")
        issue = actions.find_issue(world.project, number)
        triage.label(issue, f"label {number}", "tests")
        Issue.objects.filter(number__gte=10).update(assignee=person, fixed_by=run.revision, broken_by=run.revision)

    def queries():
        counts = {}
        for _, method, path, values, _ in requests(world):
            if method == "GET":
                with CaptureQueriesContext(connection) as captured:
                    answer = world.maintainer.send(method, path.format(**values))
                if answer.content.startswith(b'{"items"'):
                    counts[path] = len(captured)
                    sql = " ".join(query["sql"] for query in captured)
                    assert '"tracker_run"."log"' not in sql
                    assert "/runs" not in path or not ("COUNT(" in sql or "OFFSET" in sql)
        return counts

    grow(9)
    grow(10)  # a blocker now waits for a runner, which takes queries of its own
    before = queries()
    for number in (11, 12, 13):
        grow(number)
    assert len(before) > 20
    assert queries() == before
