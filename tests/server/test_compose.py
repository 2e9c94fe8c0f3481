"""The compose file passes on what the manual documents."""

import os
import re
import runpy
import sys
from pathlib import Path

import pytest

from tests.team import COMPOSE
from tracker.cli import forget_empty_settings
from workers.machine.limits import Limits, build_seconds, cache_budget

ROOT = Path(__file__).parents[2]
VARIABLE = re.compile(r"\b(?:ALLCLOSE_[A-Z\d_]+|DATABASE_URL|REDIS_URL|SSL_CERT_FILE|UV_DEFAULT_INDEX)\b")
GIVEN_TO_PROGRAMS = (
    "ADDED ATOL BUILD_TREE CHECKOUT DEVICE HARNESS NETWORK PACKAGES PREFIX REPRODUCERS REVISION RTOL SEED"
)
OF_NO_SERVICE = "HOME SLOTS SOURCE TOKEN"  # the images' own, a laptop's runner's, and CI's
NO_SETTINGS = {f"ALLCLOSE_{name}" for name in f"{GIVEN_TO_PROGRAMS} {OF_NO_SERVICE}".split()}
OF_BOTH = {"ALLCLOSE_URL", "REDIS_URL", "SSL_CERT_FILE", "UV_DEFAULT_INDEX"}
TRACKER, RUNNER = (COMPOSE[name]["environment"] for name in ("server", "runner-cuda"))


def named_in(*patterns):
    paths = [path for pattern in patterns for path in ROOT.glob(pattern)]
    return {name for path in paths for name in VARIABLE.findall(path.read_text())} - NO_SETTINGS


def test_every_documented_setting_reaches_the_services_that_read_it_and_no_other():
    documented = named_in("README.md", "docs/*.md")
    of_tracker = named_in("tracker/settings.py", "tracker/base/variables.py")
    assert set(TRACKER) == of_tracker | OF_BOTH
    assert set(RUNNER) == documented - of_tracker | OF_BOTH
    assert (COMPOSE["scheduler"]["environment"], COMPOSE["runner-rocm"]["environment"]) == (TRACKER, RUNNER)
    for variables, own in [(TRACKER, {"DATABASE_URL", "REDIS_URL"}), (RUNNER, {"ALLCLOSE_URL", "REDIS_URL"})]:
        assert {name for name, value in variables.items() if f"${{{name}:-" not in value} == own


def test_an_empty_setting_is_an_unset_one(monkeypatch):
    def read():
        settings = {name: value for name, value in runpy.run_module("tracker.settings").items() if name.isupper()}
        return settings, Limits.for_reproducers(), cache_budget(), build_seconds(), dict(os.environ)

    monkeypatch.delitem(sys.modules, "tracker.settings")
    for name in TRACKER | RUNNER:
        monkeypatch.delenv(name, raising=False)
    unset = read()
    for name in TRACKER | RUNNER:
        monkeypatch.setenv(name, "")
    forget_empty_settings()
    assert read() == unset


def image(name):
    return re.sub(r"(?m)^#.*", "", (ROOT / f"docker/{name}.Dockerfile").read_text())


@pytest.mark.parametrize("name", ["runner-cuda", "runner-rocm"])
def test_a_runners_image_can_fetch_every_kind_of_source(name):
    assert {"git", "git-lfs", "openssh-client"} <= set(image(name).split())


def test_the_cuda_image_has_the_libraries_that_onnxruntimes_wheels_link():
    """By `readelf -d`: onnxruntime-gpu 1.27 and 1.32 need CUDA 13, and 1.26 needs these of CUDA 12."""
    text = image("runner-cuda")
    assert re.search(r"BASE=nvidia/cuda:13\.[\d.]+-cudnn-devel", text)
    assert {"cuda-cudart", "libcublas", "libcufft"} <= set(re.findall(r"(\S+)-12-\d+\b", text))
    assert "cuda" not in re.search(r"LD_LIBRARY_PATH=(\S+)", text)[1]
