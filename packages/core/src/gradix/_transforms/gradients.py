"""Gradients, Jacobians and Hessians."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from gradix._base.dtypes import COMPLEX, FLOAT, INEXACT, INT32, KEY, NUMBER_OR_BOOL, DType
from gradix._base.source import located
from gradix._ir.types import ArrayType
from gradix._primitives import elementwise as ops
from gradix._primitives import shape
from gradix._tracing.array import Array, scalar
from gradix._tracing.primitive import BatchAxis, Tangent
from gradix._transforms.batching import batch_flat, stack_all
from gradix._transforms.differentiate import linearize_flat, push_forward, refuse_reduce_axes
from gradix._transforms.flags import presence, present, spread
from gradix._transforms.functions import FlatCall, check_callable, instantiate, integers, is_several, wraps

Argnums: TypeAlias = int | Sequence[int]
Requirement: TypeAlias = tuple[frozenset[DType], str, str]  # The dtypes allowed, their name, and the way out.

_USE_VJP = "For other cases use `gradix.vjp` or `gradix.jvp`."
_HOLOMORPHIC: Requirement = COMPLEX, "complex", "That is what holomorphic=True promises."
_REAL: Requirement = FLOAT, "real-valued", f"If the function is holomorphic, pass holomorphic=True. {_USE_VJP}"
_INEXACT: Requirement = INEXACT, "real- or complex-valued", "Convert it to a float, or pass allow_int=True."
_ANY: Requirement = NUMBER_OR_BOOL | {KEY}, "", ""


class _Differentiation:
    """The options that `grad` and its relatives share."""

    def __init__(
        self, name: str, function: Callable[..., Any], argnums: Argnums, has_aux: bool, holomorphic: bool
    ) -> None:
        check_callable(name, function)
        self.name, self.function, self.has_aux, self.holomorphic = name, function, has_aux, holomorphic
        self.numbers, self.single = integers(argnums, f"{name}: argnums"), not is_several(argnums)

    def call(self, args: Sequence[Any], kwargs: dict[str, Any], allowed: Requirement) -> tuple[FlatCall, list[Array]]:
        count = len(args)
        for number in self.numbers:
            if not -count <= number < count:
                problem = f"argnums has {number}, but the function was called with {count} positional arguments"
                raise TypeError(located(f"{self.name}: {problem}. Pass what is differentiated by position."))
        positions = {number % count for number in self.numbers}
        call = FlatCall(self.name, self.function, args, positions=positions, keywords=kwargs, has_aux=self.has_aux)
        primals = call.arguments()
        self.require(allowed, primals, "inputs", call.describe)
        return call, primals

    def require(self, allowed: Requirement, values: Sequence[Array], role: str, name: Callable[[int], str]) -> None:
        dtypes, kind, fix = _HOLOMORPHIC if self.holomorphic else allowed
        for position, x in enumerate(values):
            if x.aval.dtype not in dtypes:
                raise TypeError(located(f"{self.name} requires {kind} {role}, but {name(position)} is {x.aval}. {fix}"))

    def like_arguments(self, call: FlatCall, leaves: Sequence[Any]) -> Any:
        args, _ = call.rebuild(leaves)
        return args[self.numbers[0]] if self.single else tuple([args[number] for number in self.numbers])

    def value_and_grad(self, args: Sequence[Any], kwargs: dict[str, Any], allow_int: bool) -> tuple[Any, Any, Any]:
        call, primals = self.call(args, kwargs, _ANY if allow_int else _INEXACT)
        results, derivative, residuals = linearize_flat(call, primals)
        if call.out_tree.skeleton is not None or results[0].aval.ndim:
            found = call.out_tree if call.out_tree.skeleton else results[0].aval
            problem = f"Gradient only defined for scalar-output functions, but `{call.info.function_name}`"
            fix = "Sum the result, pass has_aux=True to return more with it, or use `gradix.jacobian`."
            raise TypeError(located(f"{problem} gives {found}. {fix}"))
        self.require(_REAL, results, "outputs", call.describe_result)
        slopes = derivative.backward(residuals, [scalar(1, results[0].aval.dtype, results[0].aval.weak_type)])
        return results[0], self.like_arguments(call, list(map(instantiate, slopes, derivative.in_avals))), call.aux

    def jacobian(self, call: FlatCall, blocks: Sequence[Sequence[Any]]) -> Any:
        """From the blocks for each result and each argument."""
        tree = call.out_tree.unflatten([self.like_arguments(call, row) for row in blocks])
        return (tree, call.aux) if self.has_aux else tree


def value_and_grad(
    fun: Callable[..., Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
    reduce_axes: Sequence[Any] = (),
) -> Callable[..., tuple[Any, Any]]:
    """Like `grad`, but the function returns `(value, gradient)`, or `((value, aux), gradient)` with `has_aux`."""
    refuse_reduce_axes("value_and_grad", reduce_axes)
    options = _Differentiation("value_and_grad", fun, argnums, has_aux, holomorphic)

    @wraps(fun)
    def value_and_gradient(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        value, gradient, aux = options.value_and_grad(args, kwargs, allow_int)
        return (value, aux) if has_aux else value, gradient

    return value_and_gradient


def grad(
    fun: Callable[..., Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
    reduce_axes: Sequence[Any] = (),
) -> Callable[..., Any]:
    """The function that gives the gradient of `fun`, which returns a real scalar, by reverse mode.

    The gradient is shaped like the positional argument `argnums`, or is a tuple if that names several. With
    `has_aux`, `fun` returns `(value, aux)` and the result is `(gradient, aux)`. `holomorphic` promises that a
    complex function is so. With `allow_int`, integer arguments are accepted and get gradients of dtype `float0`.
    """
    refuse_reduce_axes("grad", reduce_axes)
    options = _Differentiation("grad", fun, argnums, has_aux, holomorphic)

    @wraps(fun)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        _, slopes, aux = options.value_and_grad(args, kwargs, allow_int)
        return (slopes, aux) if has_aux else slopes

    return gradient


def _on_basis(
    linear: Callable[[Sequence[Array]], Sequence[Tangent]], avals: Sequence[ArrayType]
) -> list[list[Tangent]]:
    """For each result of a linear function and each of its arguments, the images of that argument's unit vectors."""
    bounds = list(itertools.pairwise(itertools.accumulate([aval.size for aval in avals], initial=0)))
    size = sum(aval.size for aval in avals)
    nonzero: list[bool] = []

    def images(*vectors: Array) -> list[Array]:
        results = linear(vectors)
        nonzero.extend(presence(results))
        return present(results)

    basis = [_unit_vectors(aval, start, size) for aval, (start, _) in zip(avals, bounds)]
    stacked = stack_all(*batch_flat(images, BatchAxis(size), basis, [True] * len(basis)), size)
    return [[x if x is None else shape.slice_axis(x, 0, *rows) for rows in bounds] for x in spread(nonzero, stacked)]


def _unit_vectors(aval: ArrayType, start: int, size: int) -> Array:
    """The columns of an identity matrix that begin at `start`, with each row shaped like `aval`."""
    row, column = shape.Iota((size, 1), INT32)(), shape.Iota((aval.size,), INT32)()
    ones = ops.convert(ops.eq(row, ops.add(column, start) if start else column), aval.dtype, aval.weak_type)
    return shape.reshape(ones, (size, *aval.shape))


def _block(matrix: Tangent, result: Array, argument: Array, like: Array) -> Any:
    aval = like.aval.with_shape(result.shape + argument.shape)
    return instantiate(None if matrix is None else shape.reshape(matrix, aval.shape), aval)


def jacfwd(
    fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    """The function that gives the Jacobian of `fun` by forward mode, which suits few inputs and many outputs.

    The Jacobian has the structure of the result, with that of the arguments `argnums` at each leaf. Each block
    has the axes of its result and then those of its argument. The options are those of `grad`.
    """
    options = _Differentiation("jacfwd", fun, argnums, has_aux, holomorphic)

    @wraps(fun)
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        call, primals = options.call(args, kwargs, _REAL)
        call.admitting_float0()  # Only among the results, since the arguments have been checked.
        results: list[Array] = []

        def forward(tangents: Sequence[Array]) -> list[Tangent]:
            results[:], slopes = push_forward(call, primals, tangents)
            return slopes

        images = _on_basis(forward, [x.aval for x in primals])
        options.require(_ANY, results, "outputs", call.describe_result)
        blocks = [
            [_block(m if m is None else shape.move_axis(m, 0, y.ndim), y, x, y) for m, x in zip(row, primals)]
            for row, y in zip(images, results)
        ]
        return options.jacobian(call, blocks)

    return jacobian


def jacrev(
    fun: Callable[..., Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[..., Any]:
    """Like `jacfwd`, but by reverse mode, which suits many inputs and few outputs."""
    options = _Differentiation("jacrev", fun, argnums, has_aux, holomorphic)

    @wraps(fun)
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        call, primals = options.call(args, kwargs, _ANY if allow_int else _INEXACT)
        results, derivative, residuals = linearize_flat(call, primals)
        options.require(_REAL, results, "outputs", call.describe_result)
        images = _on_basis(lambda cotangents: derivative.backward(residuals, cotangents), derivative.out_avals)
        blocks = [[_block(column[i], y, x, x) for column, x in zip(images, primals)] for i, y in enumerate(results)]
        return options.jacobian(call, blocks)

    return jacobian


jacobian = jacrev


def hessian(
    fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    """The function that gives the second derivatives of `fun`: `jacfwd` of `jacrev`, with the same options."""
    return jacfwd(jacrev(fun, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic)
