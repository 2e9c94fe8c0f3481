"""Runs reproducers in the environment's own interpreter, and measures their results.

That is any Python from 3.8 on, with nothing of ours installed. So the harness imports only the standard library, numpy
and the backend, and its own modules by relative imports. A script or a command may not have numpy, or may need to
import it first, so their programs import it only at the first assertion.

`launch.py` starts a program, which talks to the runner through `channel`:

    onnx_program      runs each `onnx_case` on one of the `backends`, with `held_output` if it starts ahead,
                      or only runs a model, on tensors that come and go by `exchange`
    script_program    runs a Python script, with `watching` of its `assertions`, and gives its `verdict`
    command_program   does that watching in every Python that a shell command starts, by way of startup/
    repeat_program    stands in for the runner when a person repeats a run by hand

A script or a command may be a fork of a parent that has imported its libraries: see `preloading` and `forking`.

All of them judge with `compare`, and explain a failure with `diagnosis`. They never run this file, so it holds no code.
"""
