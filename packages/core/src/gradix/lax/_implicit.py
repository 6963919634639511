"""Solvers whose derivatives come from the equation that they solve, by the implicit function theorem."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from gradix._base.source import located
from gradix._control.linear_solve import LinearSolve, partial_tangents
from gradix._control.programs import avals_of, cut, share_captured
from gradix._primitives import elementwise as ops
from gradix._primitives.shape import materialise
from gradix._tracing.array import Array
from gradix._tracing.staging import Staged, replay
from gradix._transforms.custom import SymbolicZero
from gradix._transforms.custom_jvp import custom_jvp
from gradix._transforms.differentiate import linear_transpose, linearize
from gradix.lax._staged_functions import Argument, flatten_arrays, require_callable, require_same_types, stage_function

Function = Callable[[Any], Any]
Solver = Callable[[Function, Any], Any]


def custom_root(f: Function, initial_guess: Any, solve: Solver, tangent_solve: Solver, has_aux: bool = False) -> Any:
    """Returns `solve(f, initial_guess)`, a root of `f`, with derivatives in the values that `f` closes over.

    `f` maps a pytree to one of the same types. `tangent_solve(g, y)` must return the `x` with `g(x) == y`, where `g` is
    `f` linearised at the root. The steps of `solve` are never differentiated. With `has_aux`, `solve` and this function
    return `(root, aux)`, and `aux` has no derivative.
    """
    require_callable("custom_root", f=f, solve=solve, tangent_solve=tangent_solve)
    guess, tree = flatten_arrays(initial_guess, "custom_root: initial_guess")
    stage = functools.partial(_stage_map, "custom_root", "initial_guess", (tree, avals_of(guess)))
    staged = [
        stage("f", f),
        stage("solve", functools.partial(solve, f), has_aux),
        stage("tangent_solve", lambda x, y: tangent_solve(linearize(f, x)[1], y), argument_count=2),
    ]
    (residual, solver, tangent_solver), captured = share_captured([(s.program, s.captured) for s in staged])

    def root(consts: list[Array], guess: list[Array]) -> list[Array]:
        return replay(solver, consts + guess)

    def root_jvp(primals: tuple[Any, Any], tangents: tuple[Any, Any]) -> tuple[list[Array], list[Any]]:
        consts, results = primals[0], implicit_root(*primals)
        x, aux = cut(results, tree.num_leaves)
        moving = [None if isinstance(tangent, SymbolicZero) else tangent for tangent in tangents[0]]
        change = materialise(partial_tangents(residual, consts, moving, x), x)
        slopes = map(ops.neg, replay(tangent_solver, consts + x + change))
        return results, [*slopes, *map(SymbolicZero, avals_of(aux))]

    implicit_root = custom_jvp(root)
    implicit_root.defjvp(root_jvp, symbolic_zeros=True)
    return staged[1].out_tree.unflatten(implicit_root(captured, guess))


def custom_linear_solve(
    matvec: Function,
    b: Any,
    solve: Solver,
    transpose_solve: Solver | None = None,
    symmetric: bool = False,
    has_aux: bool = False,
) -> Any:
    """Returns `solve(matvec, b)`, the `x` with `matvec(x) == b`, with derivatives that are themselves such solves.

    `matvec` is linear, and maps a pytree like `b` to another. Reverse mode calls `transpose_solve` on the transpose of
    `matvec`; if that is `symmetric`, `solve` will do. With `has_aux`, both solvers and this function return `(x, aux)`,
    and `aux` has no derivative.
    """
    require_callable("custom_linear_solve", matvec=matvec, solve=solve)
    rhs, tree = flatten_arrays(b, "custom_linear_solve: b")
    stage = functools.partial(_stage_map, "custom_linear_solve", "b", (tree, avals_of(rhs)))

    def transposed(y: Any) -> Any:
        return matvec(y) if symmetric else linear_transpose(matvec, y)(y)[0]

    product = stage("matvec", matvec)
    staged = [stage("solve", functools.partial(solve, matvec), has_aux), product]
    if transpose_solve is not None:
        require_callable("custom_linear_solve", transpose_solve=transpose_solve)
        solver = stage("transpose_solve", functools.partial(transpose_solve, transposed), has_aux)
        staged += [solver, stage("matvec", transposed)]
    elif symmetric:
        staged *= 2
    programs, consts = share_captured([(s.program, s.captured) for s in staged])
    return staged[0].out_tree.unflatten(LinearSolve(tuple(programs), len(consts))(*consts, *rhs))


def _stage_map(
    operation: str,
    like: str,
    vector: Argument,
    name: str,
    function: Callable[..., Any],
    has_aux: bool = False,
    argument_count: int = 1,
) -> Staged:
    """Records a function from vectors to a vector, where all have the types of the argument named `like`."""
    staged = stage_function(operation, function, *[vector] * argument_count, stateful=False)
    tree = staged.out_tree
    if has_aux:
        if len(tree.children()) != 2:
            raise TypeError(located(f"{operation}: with has_aux, {name} must return a pair, but it returned {tree}."))
        tree = tree.children()[0]
    result = f"the result of {name}", tree, staged.program.out_avals[: tree.num_leaves]
    require_same_types(f"{operation}: {like} and the result of {name}", (like, *vector), result)
    return staged
