"""What an interpreter has already, in the form of a build, so that programs start in it as they do in any other."""

from collections.abc import Sequence

from workers.builds.recipe import Build, BuildRequest, Recipe
from workers.machine.cache import key
from workers.protocol import Source

NO_SOURCE = Source(kind="git", location="", revision="installed")


class InstalledRecipe(Recipe):
    def __init__(self, request: BuildRequest) -> None:
        super().__init__(BuildRequest(NO_SOURCE, request.launcher, request.cache))

    def name(self) -> str:
        launcher = self.request.launcher
        return f"installed-{key(str(launcher.interpreter.path), launcher.interpreter.version, launcher.key_part)}"

    def make(self, build: Build) -> str:
        for folder in (build.checkout, build.pristine, build.prefix):
            folder.mkdir()
        build.share([])
        return ""

    def packages(self, build: Build) -> Sequence[str]:
        return []
