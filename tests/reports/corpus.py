"""The reports with known answers: our fixtures, and the larger set beside the repository where it is present."""

from pathlib import Path

import pytest

HERE = Path(__file__).parent
SAMPLE_FOLDER = HERE.parents[2] / "shared" / "reports"
FIGURES = ("mismatched", "total", "mismatch_percent", "max_abs_diff", "max_rel_diff", "rtol", "atol", "rms_error")


def reports_in(folder):
    return sorted(path for path in folder.glob("*.*") if path.suffix != ".json" and path.with_suffix(".json").exists())


FIXTURES = reports_in(HERE / "fixtures")
SAMPLES = reports_in(SAMPLE_FOLDER)
UNREAD = (
    "ggml_backend_ops_nmse",
    "gtest_expect_le_relative_error",
    "gtest_is_close_predicate",
    "gtest_name_quoted_in_title",
    "own_print_bad_then_healthy",
    "own_print_key_value",
    "own_print_labelled_list",
    "own_print_verdict_and_maxdiff",
    "pytest_bare_assert_on_max_diff",
    "table_figure_per_column",
    "two_printed_outputs",
)


def each(paths, unread=()):
    mark = pytest.mark.xfail(reason="No reader knows this report's format.", raises=AssertionError, strict=True)
    cases = [pytest.param(path, marks=[mark] if path.stem in unread else []) for path in paths]
    return pytest.mark.parametrize("path", cases, ids=lambda path: f"{path.parent.name}/{path.name}")


def fixture(name):
    return (HERE / "fixtures" / name).read_text()


def answer(report):
    """What damage must not change."""
    return [{key: str(getattr(failure, key)) for key in ("test", "kind", *FIGURES)} for failure in report.failures]
