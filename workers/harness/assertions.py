"""Measures a script's closeness assertions, and puts the pinned tolerance in place of their own."""

from __future__ import annotations

import functools
import inspect
import sys
import threading
from pathlib import Path
from typing import Any, Callable

from .channel import Channel
from .hooks import Action

Function = Callable[..., Any]
Arguments = inspect.BoundArguments


class Assertions:
    def __init__(self, channel: Channel, pinned: dict[str, float]) -> None:
        self._channel = channel
        self._pinned = pinned  # rtol, atol, both or neither
        self._local = threading.local()

    def actions(self) -> dict[str, Action]:
        return {
            "numpy.testing": self._patch_numpy,
            "torch.testing": self._patch_torch,
            "unittest.case": lambda module: self._exempt(module, "_AssertRaisesContext"),
            "_pytest.raises": lambda module: self._exempt(module, "RaisesExc"),
            "_pytest.python_api": lambda module: self._exempt(module, "RaisesContext"),  # before pytest 8.4
        }

    def _patch_numpy(self, testing: Any) -> None:
        allclose = testing.assert_allclose

        def with_tolerances(original: Function, call: Arguments) -> tuple[Function, dict[str, float]]:
            call.arguments.update(self._pinned)
            return _bind(original, call), {name: call.arguments[name] for name in ("rtol", "atol")}

        def with_decimals(original: Function, call: Arguments) -> tuple[Function, dict[str, float]]:
            tolerance = {"rtol": 0.0, "atol": 1.5 * 10.0 ** -call.arguments["decimal"], **self._pinned}
            pinned = functools.partial(allclose, *call.args[:2], err_msg=call.arguments["err_msg"], **tolerance)
            return pinned if self._pinned else _bind(original, call), tolerance

        def exact(original: Function, call: Arguments) -> tuple[Function, dict[str, float]]:
            return _bind(original, call), {"rtol": 0.0, "atol": 0.0}  # it has no tolerance to replace

        self._wrap(testing, "assert_allclose", with_tolerances)
        self._wrap(testing, "assert_almost_equal", with_decimals)
        self._wrap(testing, "assert_array_almost_equal", with_decimals)
        self._wrap(testing, "assert_array_equal", exact)

    def _patch_torch(self, testing: Any) -> None:
        def with_defaults(original: Function, call: Arguments) -> tuple[Function, dict[str, float]]:
            from .measuring import torch_tolerance

            own = {name: call.arguments[name] for name in ("rtol", "atol") if call.arguments[name] is not None}
            tolerance = {**torch_tolerance(original.__name__, *call.args[:2]), **own, **self._pinned}
            if self._pinned:
                call.arguments.update(tolerance)
            return _bind(original, call), tolerance

        self._wrap(testing, "assert_close", with_defaults)
        self._wrap(testing, "assert_allclose", with_defaults)

    def _wrap(self, module: Any, name: str, plan: Function) -> None:
        original = getattr(module, name, None)
        if original is None:
            return
        signature = inspect.signature(original)

        @functools.wraps(original)
        def measured(*args: Any, **kwargs: Any) -> None:
            __tracebackhide__ = True
            caller = sys._getframe(1)
            library = caller.f_globals.get("__name__", "").partition(".")[0]
            if library in ("numpy", "torch") or self._is_expecting_failure():
                original(*args, **kwargs)  # a library's own check, or one that is meant to fail
                return
            call = signature.bind(*args, **kwargs)
            call.apply_defaults()
            check, tolerance = plan(original, call)
            file = "script" if library == "__main__" else Path(caller.f_code.co_filename).name
            self._measure(f"{name} at {file}:{caller.f_lineno}", check, call, tolerance)

        setattr(module, name, measured)

    def _measure(self, name: str, check: Function, call: Arguments, tolerance: dict[str, float]) -> None:
        from .measuring import measure

        __tracebackhide__ = True
        output = {**measure(*call.args[:2], **tolerance), "name": name}
        try:
            check()
        except AssertionError:
            self._channel.send(assertion={**output, "outcome": output["outcome"].replace("pass", "mismatch")})
            raise
        if self._pinned and output["outcome"] == "mismatch":  # the library rounded in its favour
            self._channel.send(assertion=output)
            raise AssertionError(f"Not equal to tolerance {tolerance} when compared in float64")
        self._channel.send(assertion={**output, "outcome": "pass"})

    def _is_expecting_failure(self) -> bool:
        return bool(vars(self._local).get("expecting"))

    def _exempt(self, module: Any, name: str) -> None:
        """Inside pytest.raises or assertRaises, an assertion is meant to fail."""
        context = getattr(module, name, None)
        if context is None:
            return

        def counting(method: Function, step: int) -> Function:
            def counted(*args: Any) -> Any:
                self._local.expecting = getattr(self._local, "expecting", 0) + step
                return method(*args)

            return counted

        context.__enter__ = counting(context.__enter__, 1)
        context.__exit__ = counting(context.__exit__, -1)


def _bind(function: Function, call: Arguments) -> Function:
    return functools.partial(function, *call.args, **call.kwargs)
