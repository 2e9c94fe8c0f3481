"""A real git repository with a kernel to break and fix."""

import os
import subprocess

# Shell scripts stand in for the code under test, as they start in a millisecond.
GOOD = "echo all is well"
CHECK = "sh tests/check.sh"


def mismatch(wrong=3, max_diff=0.5):
    return (
        "echo 'AssertionError: '; echo 'Not equal to tolerance rtol=1e-05, atol=0'; "
        f"echo 'Mismatched elements: {wrong} / 4 ({wrong * 25}%)'; echo 'Max absolute difference: {max_diff}'; exit 1"
    )


BAD = mismatch()


class Repository:
    def __init__(self, path):
        self.path = path
        path.mkdir()
        self.git("init", "-q", "-b", "main")
        self._commits = 0

    def git(self, *arguments, date=None):
        who = {f"GIT_{role}_{key}": "tests" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
        when = {"GIT_COMMITTER_DATE": date, "GIT_AUTHOR_DATE": date} if date else {}
        variables = {**os.environ, **who, **when, "GIT_CONFIG_GLOBAL": os.devnull}
        return subprocess.check_output(["git", *arguments], cwd=self.path, env=variables, text=True).strip()

    def commit(self, kernel=None, files=None, date=None):
        """Commit a new kernel, which CHECK runs, or other files. With neither, some unrelated source changes."""
        self._commits += 1
        files = dict(files or {})
        if self._commits == 1:
            files.setdefault("tests/check.sh", ". ./src/kernel.sh")
        if kernel is not None:
            files["src/kernel.sh"] = kernel
        for name, text in (files or {f"src/other{self._commits}.c": ""}).items():
            file = self.path / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.unlink() if text is None else file.write_text(text + "\n")
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", f"Change {self._commits}", date=date)
        return self.git("rev-parse", "HEAD")
