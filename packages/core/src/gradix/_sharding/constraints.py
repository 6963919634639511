"""The functions with which a program says how its arrays are laid out."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable
from typing import Any, ParamSpec, Protocol, TypeVar, overload

from gradix._base.config import config
from gradix._base.pytree import broadcast_prefix, tree_flatten, tree_map
from gradix._base.source import located
from gradix._sharding.mesh import NO_MESH, AxisType, BaseMesh, as_axes
from gradix._sharding.reshard import Reshard, explicitly
from gradix._sharding.shardings import NamedSharding, PartitionSpec, Sharding, as_sharding, axes_in, nested, restricted
from gradix._tracing.array import Array, as_array
from gradix._transforms.functions import wraps

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result", covariant=True)


def map_shardings(function: Callable[[Any, Any], Any], tree: Any, shardings: Any, what: str) -> Any:
    """Applies a function to each leaf and its entry in a tree prefix of shardings, which may be None."""
    leaves, structure = tree_flatten(tree)
    targets = broadcast_prefix(shardings, structure, what)
    shardings = [None if target is None else as_sharding(target, what) for target in targets]
    # That of a type, where there is no mesh, says nothing.
    return structure.unflatten(
        [
            function(x, None if isinstance(s, NamedSharding) and s.mesh == NO_MESH else s)
            for x, s in zip(leaves, shardings)
        ]
    )


def _in_scope(sharding: Sharding, what: str) -> Sharding:
    """Inside `shard_map` and `auto_axes`, a mesh's axes have the types that they have there."""
    scope = config.mesh
    if scope is None or scope.shape_tuple != sharding.mesh.shape_tuple or not scope.manual_axes:
        return sharding
    if manual := set(scope.manual_axes) & set(axes_in(sharding.spec.layout(len(sharding.spec)))):
        raise ValueError(located(f"{what} cannot name the axes {manual} in {sharding.spec}, which are manual here."))
    return NamedSharding(scope, sharding.spec)


def resharded(x: Any, sharding: Sharding | None, what: str, kind: type[Reshard] = Reshard) -> Array:
    """`x` with exactly this sharding, which must fit it."""
    x = as_array(x, f"Each array given to {what}")
    if sharding is None:
        return x
    sharding = _in_scope(sharding, what)
    sharding.layout_of(x.shape, f"an array (in {what})")
    return kind(sharding)(x)


def with_sharding_constraint(x: Any, shardings: Any) -> Any:
    """The pytree laid out by a prefix of shardings or specs, from which the compiler derives the layouts around it.

    A size that the mesh axes do not divide is split by as many as do. Unlike in JAX, explicit axes may be named.
    """

    def constrained(leaf: Any, sharding: Sharding | None) -> Array:
        array = as_array(leaf, "Each array given to with_sharding_constraint")
        if sharding is None:
            return array
        sharding = _in_scope(sharding, "with_sharding_constraint")
        mesh, layout = sharding.mesh, sharding.layout_of(array.shape, must_divide=False)
        if array.aval.layout and mesh.auto_axes and not any(restricted(layout, mesh.explicit_axes)):
            sharding = NamedSharding(mesh, PartitionSpec(*nested(array.aval.layout, layout)))
        return Reshard(sharding)(array)

    return map_shardings(constrained, x, shardings, "with_sharding_constraint: `shardings`")


def reshard(xs: Any, out_shardings: Any) -> Any:
    """The pytree split along explicit axes as a prefix of shardings or specs says, which its types then state."""

    def typed(leaf: Any, sharding: Sharding | None) -> Array:
        if sharding is None:
            raise ValueError(located("reshard needs a sharding or a spec for each array, but got None. Use `P()`."))
        missing = [None] * (as_array(leaf, "Each array given to reshard").ndim - len(sharding.spec))
        if sharding.mesh.explicit_axes:
            sharding = explicitly(NamedSharding(sharding.mesh, sharding.spec + missing))
        return resharded(leaf, sharding, "reshard")

    return map_shardings(typed, xs, out_shardings, "reshard: `out_shardings`")


def _switched(what: str, axes: Any, kind: AxisType, *trees: Any) -> BaseMesh:
    """The mesh in scope, or that of an array, with some axes given another type."""
    typed = (x.aval.mesh for x in tree_flatten(trees)[0] if isinstance(x, Array) and x.aval.mesh)
    named = (x.mesh for x in tree_flatten(trees)[0] if isinstance(x, NamedSharding))
    mesh = config.mesh or next(typed, None) or next(named, None)
    if mesh is None:
        raise ValueError(located(f"{what} needs a mesh. Call `gradix.set_mesh(mesh)`."))
    free: list[Hashable] = [name for name in mesh.axis_names if name not in mesh.manual_axes]
    if not set(as_axes(axes)) <= set(free):
        raise ValueError(located(f"{what}: `axes` must be among {free}, but got {axes!r}."))
    return mesh.update_axis_types(dict.fromkeys(free if axes is None else as_axes(axes), kind))


def _typed_on(mesh: BaseMesh, x: Any) -> Any:
    """It keeps its layout, but its type states only the part on the axes that are explicit in this mesh."""
    if not isinstance(x, Array) or not x.aval.layout or x.aval.mesh.shape_tuple != mesh.shape_tuple:
        return x
    entries = [axes or PartitionSpec.UNCONSTRAINED for axes in x.aval.layout]
    return Reshard(NamedSharding(mesh, PartitionSpec(*entries)))(x)


def auto_axes(f: Callable[..., Any] | None = None, /, *, axes: Any = None, out_sharding: Any = None) -> Any:
    """The function with these mesh axes, by default all, left to the compiler. Its results get `out_sharding`.

    That may also be given to each call.
    """
    if f is None:
        return functools.partial(auto_axes, axes=axes, out_sharding=out_sharding)

    @wraps(f)
    def automatic(*args: Any, out_sharding: Any = out_sharding, **kwargs: Any) -> Any:
        if out_sharding is None:
            raise TypeError(located("auto_axes needs `out_sharding`, when it wraps the function or when it is called."))
        if isinstance(out_sharding, NamedSharding) and out_sharding.mesh == NO_MESH:  # That of a type with no mesh.
            return f(*args, **kwargs)
        inside = _switched("auto_axes", axes, AxisType.Auto, args, kwargs, out_sharding)
        args, kwargs = tree_map(functools.partial(_typed_on, inside), (args, kwargs))
        with config.override("mesh", inside):
            result = f(*args, **kwargs)
        return reshard(result, out_sharding)

    return automatic


class WithOutSharding(Protocol[Parameters, Result]):
    """A type cannot add a keyword to a signature, so calls that pass this one are not checked further."""

    @overload
    def __call__(self, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result: ...
    @overload
    def __call__(self, /, *args: Any, out_sharding: Any, **kwargs: Any) -> Result: ...


def takes_out_sharding(function: Callable[Parameters, Result]) -> WithOutSharding[Parameters, Result]:
    """Gives one of gradix's functions the keyword `out_sharding`. The quickest ones call `auto_axes` themselves."""

    @functools.wraps(function)
    def laid_out(*args: Any, out_sharding: Any = None, **kwargs: Any) -> Any:
        return (function if out_sharding is None else auto_axes(function, out_sharding=out_sharding))(*args, **kwargs)

    signature = inspect.signature(function)
    keyword = inspect.Parameter("out_sharding", inspect.Parameter.KEYWORD_ONLY, default=None)
    laid_out.__signature__ = signature.replace(parameters=[*signature.parameters.values(), keyword])  # type: ignore[attr-defined]
    return laid_out


def explicit_axes(f: Callable[..., Any] | None = None, /, *, axes: Any = None, in_sharding: Any = None) -> Any:
    """The function with these mesh axes, by default all, made explicit. Its arguments get `in_sharding`.

    That may also be given to each call.
    """
    if f is None:
        return functools.partial(explicit_axes, axes=axes, in_sharding=in_sharding)

    @wraps(f)
    def explicit(*args: Any, in_sharding: Any = in_sharding, **kwargs: Any) -> Any:
        if in_sharding is None:
            raise TypeError(
                located("explicit_axes needs `in_sharding`, when it wraps the function or when it is called.")
            )
        outside = _switched("explicit_axes", (), AxisType.Explicit, args, in_sharding)
        with config.override("mesh", _switched("explicit_axes", axes, AxisType.Explicit, args, in_sharding)):
            result = f(*reshard(args, in_sharding), **kwargs)
        return tree_map(functools.partial(_typed_on, outside), result)

    return explicit
