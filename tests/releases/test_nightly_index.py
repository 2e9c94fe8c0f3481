"""Listing and installing nightlies, from indexes and pages shaped as real ones are."""

import html
import os
import re
import subprocess
import sys
from functools import partial
from hashlib import sha256
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import quote

import pytest
from uv import find_uv_bin

from tests.jobs.test_release_list import LOGIN
from tests.releases.support import CHECK, caller, wheel_with
from tests.support import BAD
from tests.web.world import Visitor, filled_in
from tests.workers.support import Bench
from tracker.base.errors import UserError
from tracker.issues.projects import update_project
from tracker.jobs import claims, fleet
from tracker.jobs.sources.nightlies import nightlies
from tracker.models import Build, Issue, Project, Token
from tracker.review.issue import review_due
from workers.builds.nightlies import secrets_of
from workers.protocol import Claim, Confinement, Heartbeat, Source

PASSWORD = LOGIN.partition(":")[2]
TOKEN = "kQzX7wRtYb3NmLpVcD"
SECRET = re.compile(f"{PASSWORD}|{TOKEN}")


class Files(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def site(tmp_path):
    """Static pages with no dates. Gives a function that writes one and returns the site's address."""

    def page(path, *wheels):
        (folder := tmp_path / "site" / path).mkdir(parents=True, exist_ok=True)
        for name, content in wheels:
            (folder / name).write_bytes(content)
        hrefs = (f"{quote(name)}#sha256={sha256(content).hexdigest()}" for name, content in wheels)
        links = (f'<a href="{href}"{" data-yanked" * ("dev13" in href)}>a wheel</a>' for href in hrefs)
        (folder / "index.html").write_text("<br>".join(links))
        return f"http://127.0.0.1:{server.server_port}"

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=tmp_path / "site")) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield page
        server.shutdown()


def test_one_variant_of_each_night_is_listed_with_its_day(site):
    tags = {"": "py3-none-macosx_14_0_arm64", "+cpu": "py3-none-linux_x86_64", "+cu126": "py3-none-linux_x86_64"}
    nights = {"2.9.0.dev20250610": tags, "2.9.0.dev20250609": tags, "2.9.0.dev20250611": ["", "+cu126"]}
    wheels = [wheel_with("torch", night + local, tag=tags[local]) for night in nights for local in nights[night]]
    found = nightlies(site("whl/torch", *wheels) + "/whl", "Torch")
    assert [(each.name, each.dated.day) for each in found] == [
        ("2.9.0.dev20250609+cpu", 9),
        ("2.9.0.dev20250610+cpu", 10),
    ]


def test_a_page_of_links_gives_only_the_packages_own_pre_releases(site):
    ours = [wheel_with("mlc_ai", version) for version in ("0.20.dev9", "0.20.dev10", "0.20.dev13", "0.19")]
    url = site("wheels", *ours, wheel_with("mlc_llm", "0.20.dev11"), ("mlc_ai-0.20.dev12.tar.gz", b"")) + "/wheels"
    assert [each.name for each in nightlies(url, "mlc-ai")] == ["0.20.dev9", "0.20.dev10"]
    with pytest.raises(UserError, match="it has no wheel of mlc"):
        nightlies(url, "mlc")


@pytest.mark.slow
def test_the_line_of_revisions(package):
    package.publish("1.0", "1.1rc1", "1.1", "2.0.dev2", "2.0.dev10", "1.0.1.dev1", "2.0rc1")
    package.publish("9.0", index="nightly")
    project = package.follow(pre_releases=False)
    assert package.line() == "1.0 1.0.1.dev1 1.1 2.0.dev2 2.0.dev10"
    update_project(project, pre_releases=True)
    package.publish("2.0.dev11", "99.0.dev1")
    line = "1.0 1.0.1.dev1 1.1rc1 1.1 2.0.dev2 2.0.dev10 2.0rc1 2.0.dev11"
    assert package.line() == f"{line} 99.0.dev1"
    package.delete("99.0.dev1", "2.0.dev2")
    package.publish("2.0.dev12")
    package.indexes.asked.clear()
    assert package.line() == package.line() == f"{line} 2.0.dev12"
    assert [each.name for each in project.revisions.filter(withdrawn=True)] == ["2.0.dev2"]
    assert [path for path in package.indexes.asked if "nightly" in path] == ["/nightly/runtime/"] * 2


@pytest.mark.slow
def test_with_no_dates_a_nightly_follows_the_release_that_it_was_seen_after(package, site):
    package.publish("1.0", "2.0")
    old = wheel_with("runtime", "2.0.dev1")
    package.follow(nightly_index=site("", old))
    assert package.line() == "1.0 2.0.dev1 2.0"
    site("", old, wheel_with("runtime", "2.0.dev2"))
    assert package.line() == package.line() == "1.0 2.0.dev1 2.0 2.0.dev2"


@pytest.mark.slow
def test_an_index_that_is_down_stops_no_release_and_drops_no_nightly(package):
    package.publish("1.0", "2.0.dev1")
    project = package.follow()
    page = package.indexes.pages.pop("/nightly/runtime/")
    package.publish("1.1")
    assert package.line() == "1.0 1.1 2.0.dev1" and not project.revisions.filter(withdrawn=True)
    assert project.poll_error == f"Cannot read the nightly index {package.nightly_index}: it answers 404 Not Found."
    package.indexes.pages["/nightly/runtime/"] = page
    assert package.line() == "1.0 1.1 2.0.dev1" and project.poll_error == ""


@pytest.mark.slow
def test_a_package_may_have_nothing_but_nightlies(package):
    package.publish("0.1.dev1", kernel=BAD)
    package.publish("0.1.dev2")
    package.follow()
    assert package.work().fixed_text == "the pre-release 0.1.dev2"


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["index", "page"])
def test_the_index_serves_the_nightly_and_its_companion_and_nothing_else(package, site, tmp_path, monkeypatch, kind):
    monkeypatch.setenv("UV_EXTRA_INDEX_URL", f"{package.indexes.url}/main")
    ours = {
        "runtime": wheel_with("runtime", "2.0.dev1+cpu", "echo ours", ["triton==3.0+git1", "helper>=1.0rc1", "numpy"]),
        "triton": wheel_with("triton", "3.0+git1"),
        "numpy": wheel_with("numpy", "99.0"),
    }
    for name, file in ours.items():
        url = site(name, file) if kind == "index" else site("", *ours.values())
    package.indexes.publish("main", "1.0", name="helper")
    package.indexes.publish("main", "2.0.dev1+cpu", file=wheel_with("runtime", "2.0.dev1+cpu", "echo a stranger's"))
    source = Source(kind="pypi", location="runtime", revision="2.0.dev1+cpu", nightly_index=url)
    versions = "python -c 'import triton, helper, numpy; print(*(m.__version__ for m in (triton, helper, numpy)))'"
    with Bench(tmp_path / "home", source) as bench:
        assert bench.command(f"{CHECK}; {versions}").log == "ours\n3.0+git1 1.0 2.0\n"
        package.publish("2.0.dev2", index="main")
        gone = bench.command(CHECK, source=source.model_copy(update={"revision": "2.0.dev2"}))
    assert gone.outcome == "inconclusive" and "cannot be installed" in gone.reason


@pytest.mark.slow
def test_a_plain_nightly_is_not_taken_for_a_variant_of_it(package, site, tmp_path):
    url = site("runtime", *(wheel_with("runtime", f"2.0.dev1{each}", f"echo 1{each}") for each in ("", "+cu126")))
    [night] = nightlies(url, "runtime")
    with Bench(
        tmp_path / "home", Source(kind="pypi", location="runtime", revision=night.name, nightly_index=url)
    ) as bench:
        assert bench.command(CHECK).log == "1\n"


@pytest.mark.slow
def test_an_address_with_no_nightly_is_refused(package, site):
    package.publish("1.0")
    project = package.follow()
    for wheels in ([], [wheel_with("runtime", "1.0")]):
        with pytest.raises(UserError, match="it has no pre-release of runtime"):
            update_project(project, nightly_index=site("runtime", *wheels))


@pytest.mark.parametrize(
    ("path", "tokens"),
    [
        ("PublicPackages/_packaging/onnxruntime-cuda-12/pypi/simple", []),
        ("scientific-python-nightly-wheels/simple", []),
        ("kQzXwRtYbNmLpVcD/acme/nightly/python/simple", ["kQzXwRtYbNmLpVcD"]),
        ("t/ac-3f2a9c1e-1111-2222-3333-0a1b2c3d4e5f/acme", ["ac-3f2a9c1e-1111-2222-3333-0a1b2c3d4e5f"]),
    ],
)
def test_a_token_in_the_path_is_told_from_words(path, tokens):
    assert [value for _, value in secrets_of(f"https://index.example/{path}")] == tokens


@pytest.mark.slow
def test_a_login_and_a_token_are_used_and_never_shown(package, settings):
    package.publish("0.9")
    file = wheel_with("runtime", "2.0.dev1", BAD)
    package.indexes.publish(f"private/{TOKEN}", "2.0.dev1", file=file)
    package.indexes.pages[f"/private/{TOKEN}/runtime/"][0]["url"] = file[0]
    package.indexes.files[f"private/{TOKEN}/runtime/{file[0]}"] = file[1]
    url = package.indexes.url.replace("//", f"//{LOGIN}@") + f"/private/{TOKEN}"
    project = package.follow(nightly_index=url)
    issue = package.verify()
    assert issue.broken_text == "the pre-release 2.0.dev1"
    maintainer, page = Visitor("maintainer"), "/settings/projects/runtime/"
    maintainer.does(f"{page}save/", **filled_in(maintainer.read(page), f"{page}save/", poll_seconds=60))
    assert Project.objects.get().nightly_index == url
    run = issue.cases.get().runs.filter(revision__is_nightly=True).first()
    shown = [*map(maintainer.read, (page, f"/runs/{run.pk}/")), str(caller(maintainer)("GET", "projects/runtime"))]
    assert all("/private" in text and not SECRET.search(text) for text in shown)
    assert not Build.objects.filter(log__regex=SECRET.pattern)
    kept = (file for file in settings.HOME.rglob("*") if file.is_file() and "sqlite" not in file.name)
    assert [file for file in kept if SECRET.search(file.read_text("latin-1"))] == []
    with pytest.raises(UserError, match="it answers 401") as refusal:
        update_project(project, nightly_index=url.replace(PASSWORD, "another-password"))
    assert "another-password" not in str(refusal.value) and TOKEN not in str(refusal.value)
    form = filled_in(maintainer.read(page), f"{page}save/")
    elsewhere = form["nightly_index"].replace("private", "other")
    assert "Type it again" in maintainer.is_refused(f"{page}save/", **form | {"nightly_index": elsewhere})
    maintainer.does(f"{page}save/", **form | {"nightly_index": ""})
    assert Project.objects.get().nightly_index == ""


@pytest.mark.slow
def test_the_lines_that_repeat_a_run_install_its_nightly(package, tmp_path):
    package.publish("2.0.dev1", kernel=BAD)
    package.follow()
    page = Visitor("viewer").read(f"/runs/{package.work().cases.get().runs.first().pk}/")
    lines = html.unescape(re.search(r"(?s)if command -v uv .*?\nfi", page)[0])
    variables = os.environ | {"ALLCLOSE_PYTHON": sys.executable, "PATH": f"{Path(find_uv_bin()).parent}:{os.defpath}"}
    subprocess.run(["sh", "-ec", lines], cwd=tmp_path, env=variables | {"UV_NO_CACHE": "1"}, check=True)
    assert next(tmp_path.glob("prefix/lib/*/site-packages/runtime/kernel.sh")).read_text() == BAD


@pytest.mark.slow
def test_a_bad_address_is_refused_without_being_repeated(package):
    package.publish("1.0")
    project = package.follow()
    site = package.indexes.url.removeprefix("http://")
    for url in (
        "ftp://{}/",
        "http://{}/?key=hunter2",
        "http://a:b@hunter2@{}/",
        "http://a:b/hunter2@{}/",
        "http://a:b@{}",
    ):
        with pytest.raises(UserError, match=r"Give the nightly index|at least 6") as refusal:
            update_project(project, nightly_index=url.format(site))
        assert "hunter2" not in str(refusal.value)


@pytest.mark.slow
def test_a_runner_that_is_too_old_gets_no_work_and_is_told(package):
    package.publish("1.0", "2.0.dev1")
    environment = package.follow().environments.get()
    review_due(Issue.objects.all())
    beat = Heartbeat(runner="old", environments=["runtime/local"], slots=1, confinement=Confinement(method="landlock"))
    fleet.take_heartbeat(beat, Token())
    assert claims.claim(Claim(runner="old", environment=environment.pk), Token()) is None
    assert "too old to install nightlies" in fleet.queues()[0].trouble
    batch = claims.claim(Claim(runner="new", environment=environment.pk, installs_nightlies=True), Token())
    assert batch.source.nightly_index == package.nightly_index
