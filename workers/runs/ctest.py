"""ctest hides what its tests print, and with that their figures, a missing device, and a skip that exits 0."""

import re
from contextlib import suppress
from pathlib import Path

SHOW_FAILURES = {"CTEST_OUTPUT_ON_FAILURE": "1"}
MOST_BYTES = 10_000_000


def passed_by_skipping(log: str, build_folder: Path) -> bool:
    """Whether ctest's own record shows that each test that it passed was a googletest program that passed none."""
    record = ""
    for folder in set(re.findall(r"^Test project (/.*)", log, re.MULTILINE)):
        with suppress(OSError, ValueError, RuntimeError):
            path = Path(folder, "Testing/Temporary/LastTest.log").resolve()
            if path.is_relative_to(build_folder) and path.is_file():  # the log may name any path
                with path.open(errors="replace") as file:
                    record += file.read(MOST_BYTES)
    return 0 < record.count("\nTest Passed.") <= record.count("\n[  PASSED  ] 0 tests")
