"""Finds the arrays in a test's own comparisons, such as `assert abs(a - b).max() < tol`, so that they can be measured.

No call in these can be patched: `torch.allclose` and `np.isclose` are known by their identity, and the rest is
arithmetic. So just before pytest rewrites a module's asserts, each such statement is put in `with CLAIM(a, b, ...)`.
The statement still decides, and each operand is still evaluated once.
"""

from __future__ import annotations

import ast
import builtins
import functools
import os
from importlib.util import source_hash
from pathlib import Path
from typing import Any, Callable, NamedTuple

CLAIM = "@allclose_claim"  # like pytest's own temporaries, a name that no source can hold
LIBRARIES = ("np", "numpy", "onp", "jnp", "cp", "cupy", "xp", "torch")
CONVERSIONS = ("item", "float", "bool", "cpu", "detach", "numpy")


class Claim(NamedTuple):
    name: str
    actual: ast.expr
    expected: ast.expr
    rtol: ast.expr
    atol: ast.expr


def install(rewrite: Any, claim: Callable[..., Any]) -> None:
    """`rewrite` is pytest's module. `claim` takes the fields of a Claim, and gives a context manager."""
    rewrite_asserts, cache_of = getattr(rewrite, "rewrite_asserts", None), getattr(rewrite, "get_cache_dir", None)
    if rewrite_asserts is None or cache_of is None:
        return

    @functools.wraps(rewrite_asserts)
    def with_claims(module: ast.Module, source: Any, path: Any = None, *rest: Any, **named: Any) -> Any:
        if path and _is_the_projects(path):
            _Statements().visit(module)
        return rewrite_asserts(module, source, path, *rest, **named)

    def own_cache(path: Path) -> Path:
        """Bytecode with claims runs only here, and bytecode without them would go unmeasured."""
        if kept := os.environ.get("ALLCLOSE_PYTEST_BYTECODE"):
            # Plugins are read-only and the checkout is restored, so beside the source it would never last.
            content = b"\0".join([os.fsencode(path), Path(path).read_bytes(), Path(__file__).read_bytes()])
            return Path(kept, source_hash(content).hex())
        folder: Path = cache_of(path)
        return folder / "allclose" if _is_the_projects(path) else folder

    setattr(builtins, CLAIM, claim)
    rewrite.rewrite_asserts, rewrite.get_cache_dir = with_claims, own_cache


def _is_the_projects(path: Any) -> bool:
    """pytest rewrites its plugins too."""
    return {"site-packages", "dist-packages"}.isdisjoint(Path(path).parts)


class _Statements(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Assert):
            return _claimed(node, node.test)
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and node.value.args:
            return _claimed(node, node.value.args[0]) if _name_of(node.value) == "assertTrue" else node
        return node if isinstance(node, ast.expr) else self.generic_visit(node)


class _Operands(ast.NodeTransformer):
    """Puts names in the place of these expressions."""

    def __init__(self, names: dict[ast.expr, str]) -> None:
        self._names = names

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.expr) and node in self._names:
            return ast.copy_location(ast.Name(self._names[node], ast.Load()), node)
        return self.generic_visit(node)


def _claimed(statement: ast.stmt, test: ast.expr) -> ast.stmt | list[ast.stmt]:
    claim = _claim_in(test)
    if claim is None or any(isinstance(node, (ast.Starred, ast.NamedExpr)) for node in claim[1:]):
        return statement
    computed = (node for node in claim[1:] if isinstance(node, ast.expr))
    in_order = sorted(
        (node for node in computed if not isinstance(node, (ast.Name, ast.Constant))),
        key=lambda node: (node.lineno, node.col_offset),
    )
    names = {node: f"@allclose{number}" for number, node in enumerate(in_order)}
    operands = _Operands(names)
    arguments = [ast.Constant(claim.name), *map(operands.visit, (claim.actual, claim.expected, claim.rtol, claim.atol))]
    call = ast.Call(ast.Name(CLAIM, ast.Load()), arguments, [])
    block: list[ast.stmt] = [ast.Assign([ast.Name(name, ast.Store())], node) for node, name in names.items()]
    block.append(ast.With([ast.withitem(call, None)], [operands.visit(statement)]))
    block += [ast.Delete([ast.Name(name, ast.Del())]) for name in names.values()]
    return [ast.fix_missing_locations(ast.copy_location(each, statement)) for each in block]


def _claim_in(test: ast.expr) -> Claim | None:
    test = _inside(test, "all", *CONVERSIONS)
    if isinstance(test, ast.Call):
        return _closeness(test)
    if not isinstance(test, ast.Compare) or len(test.ops) > 1 or not isinstance(test.ops[0], (ast.Lt, ast.LtE)):
        return None
    size = _inside(test.left, "max", "amax", *CONVERSIONS)
    difference = _inside(size, "abs", "absolute", "fabs")
    if difference is size or not isinstance(difference, ast.BinOp) or not isinstance(difference.op, ast.Sub):
        return None
    return Claim("max difference", difference.left, difference.right, ast.Constant(0.0), test.comparators[0])


def _closeness(call: ast.Call) -> Claim | None:
    name, owner = _name_of(call), getattr(call.func, "value", None)
    library = getattr(owner, "id", "")
    if name not in ("allclose", "isclose") or owner is None or (name == "allclose" and library in LIBRARIES[:3]):
        return None  # numpy's allclose is measured where it is called
    given = call.args if library in LIBRARIES else [owner, *call.args] if len(call.args) == 1 else []
    named = {keyword.arg or "**": keyword.value for keyword in call.keywords}
    if not 2 <= len(given) <= 4 or named.keys() - {"rtol", "atol", "equal_nan"}:
        return None
    tolerance = {**dict(zip(("rtol", "atol"), given[2:])), **named}
    rtol, atol = tolerance.get("rtol", ast.Constant(1e-5)), tolerance.get("atol", ast.Constant(1e-8))
    return Claim(name, given[0], given[1], rtol, atol)


def _inside(node: ast.expr, *functions: str) -> ast.expr:
    """The x of `f(x)`, `np.f(x)` or `x.f()`, through any number of these functions."""
    while isinstance(node, ast.Call) and _name_of(node) in functions and not node.keywords:
        owner = getattr(node.func, "value", None)
        if len(node.args) == 1 and (owner is None or getattr(owner, "id", "") in (*LIBRARIES, "math")):
            node = node.args[0]
        elif owner is not None and not node.args:
            node = owner
        else:
            break
    return node


def _name_of(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))
