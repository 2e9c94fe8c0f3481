"""Runs jobs on a finished build.

A `workspace` starts the programs. `onnx_cases` runs models in it, and `programs` runs scripts and commands. Those
are often `forks` of `parents`, which have imported what the `lessons` of earlier runs name. `results` turns what they
saw into a result, and `origins` checks whose code and tests they used.
"""

from typing import Any

Fields = dict[str, Any]  # those of a Result, or of a part of one, while it is being put together
