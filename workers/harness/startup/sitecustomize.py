"""Python runs this as it starts. The runner puts this folder on the PYTHONPATH of a command, or for added packages."""

import os
import site
import sys

PACKAGE = "_allclose_harness"  # as in launch.py


def start() -> None:
    folder = os.path.dirname(__file__)  # noqa: PTH120 - a Python that is too old for the harness must get through this
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    if "ALLCLOSE_ADDED" in os.environ:  # last on the path, and with their .pth files
        site.addsitedir(os.environ["ALLCLOSE_ADDED"])
    program = None
    if sys.version_info[:2] >= (3, 8) and "ALLCLOSE_RECORD" in os.environ:
        package = sys.modules[PACKAGE] = type(sys)(PACKAGE)
        package.__path__ = [os.path.dirname(folder)]  # noqa: PTH120
        program = __import__(PACKAGE + ".command_program", fromlist=["Program"]).Program()
    # The interpreter may have a module of this name too.
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        sys.modules[__name__] = this
        if getattr(error, "name", __name__) != __name__:
            raise
    if program:
        program.start_run()


start()
