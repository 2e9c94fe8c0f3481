"""Adding a whole model on the pages, and changing what it is held to."""

import shutil

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from tests.issues.whole_models import write_models
from tests.web.world import Visitor, World, filled_in
from tracker.models import Reproducer
from tracker.review.issue import review_issue
from tracker.web.tags import link


@pytest.fixture
def files(tmp_path):
    paths = dict(zip(("file", "reference", "inputs"), write_models(tmp_path), strict=True))
    return lambda **others: {
        name: SimpleUploadedFile(path.name, path.read_bytes()) for name, path in (paths | others).items() if path
    }


@pytest.fixture
def issue(db):
    return World().case().issue


def test_a_case_shows_its_criteria_and_its_reference_and_the_form_keeps_them(issue, files):
    triager = Visitor("triager")
    limits = {"min_cosine": "0.99999", "mask": "mask", "outputs": "y=min-snr:30"}
    triager.does(link("case-add", issue), name="model", **limits, **files())
    case = issue.cases.get(name="model")
    page, action = triager.read(link("case", case)), link("case-tolerance", case)
    assert all(
        each in page for each in ("cosine at least 0.99999", "SNR at least 30 dB for the output y", "masked by mask")
    )
    assert "with <code>original.onnx</code> once it is approved" in page

    triager.does(action, **filled_in(page, action, reason="nothing"))
    assert issue.cases.get(name="model").epoch == case.epoch
    triager.does(action, **filled_in(page, action, reason="int8", min_cosine="", mask="", outputs="", atol="0.5"))
    case.refresh_from_db()
    assert (case.atol, case.criteria) == (0.5, None)
    assert "At first cosine at least 0.99999" in triager.read(link("case", case))


def test_what_makes_no_sense_is_refused(issue, files, tmp_path):
    triager = Visitor("triager")

    def refusal(**fields):
        return triager.is_refused(link("case-add", issue), name="model", **fields)

    (tmp_path / "check.py").write_text("assert True")
    twin = shutil.copy(tmp_path / "copy.onnx", tmp_path / "twin.onnx")
    assert "go with a model" in refusal(command="true", against="unoptimized")
    assert "check.py is a script" in refusal(**files(file=tmp_path / "check.py"))
    assert "are for ONNX models" in refusal(command="true", min_cosine="0.9")
    assert "not with both" in refusal(against="unoptimized", **files())

    assert "is the model itself" in refusal(**files(reference=twin))
    assert "the model's outputs are: y" in refusal(outputs="logits=atol:1", **files())
    assert issue.cases.count() == 1


def test_the_public_is_told_no_name_or_device_of_a_model(issue, files, settings):
    settings.PUBLIC, maintainer = True, Visitor("maintainer")
    maintainer.does(link("case-add", issue), name="model", against="backend:ort:gfx90a", **files(reference=None))
    case = issue.cases.get(name="model")
    made = {"origin": "computed on gfx90a", "rtol": 1, "atol": 1, "against": case.reproducer.against}
    whole = Reproducer.objects.create(kind="onnx", blob=issue.cases.first().reproducer.blob, size=1, **made)
    maintainer.does(link("case-tolerance", case), reason="why", min_cosine="0.9")
    maintainer.does(link("case-tolerance", case), reason="why", outputs="logits=atol:1", mask="token_mask")
    Reproducer.objects.filter(needs_reference=True).update(completed=whole)
    review_issue(issue.pk)

    def told(visitor):
        paths = (issue.get_absolute_url(), link("case", case), f"/api/v1/cases/{case.pk}", "/api/v1/events")
        return {word for path in paths for word in ("gfx90a", "logits", "token_mask") if word in visitor.read(path)}

    assert (told(Visitor()), len(told(maintainer))) == (set(), 3)
