"""Operations across a named axis: the devices of a `shard_map` or a `pmap`, or the examples of a `vmap`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from gradix._base import dtypes
from gradix._base.config import config
from gradix._base.pytree import tree_map
from gradix._base.source import located
from gradix._primitives import elementwise as ops
from gradix._primitives import shape
from gradix._primitives.indexing import Gather, Indexing
from gradix._primitives.reduction import Reduce
from gradix._sharding.collectives import (
    AllGather,
    AllReduce,
    AllToAll,
    Permute,
    ReduceScatter,
    bound_axes,
    merge_dimensions,
    position_along,
    raise_unbound,
    split_dimension,
    vary,
)
from gradix._tracing.array import Array, as_array, from_numpy

Groups: TypeAlias = Sequence[Sequence[int]] | None


def _take(x: Array, dimension: int, index: Array) -> Array:
    taken = Gather(Indexing((dimension,), (None,)))(x, index)
    return shape.move_axis(taken, 0, dimension) if index.ndim else taken


class _Team:
    """Those who take part in one collective: all along some axes, of which the last varies fastest, or a group of them.

    Its methods take and give arrays with one entry for each member along `dimension`.
    """

    def __init__(self, operation: str, axis_name: Any, groups: Groups = None) -> None:
        names, scope = axis_name if isinstance(axis_name, (tuple, list)) else (axis_name,), bound_axes()
        if len(set(names)) != len(names):
            raise ValueError(located(f"A collective cannot use an axis twice, but got {axis_name}."))
        self.operation = operation
        self.sizes: dict[Hashable, int] = {
            name: scope[name] if name in scope else raise_unbound(name) for name in names
        }
        self.checked = [name for name in names if name in config.checked_axes]
        self.total = math.prod(self.sizes.values())
        self.groups = None if groups is None else self._checked_groups(groups)
        self.size = self.total if self.groups is None else self.groups.shape[1]

    def _checked_groups(self, groups: Sequence[Sequence[int]]) -> np.ndarray:
        if sorted(k for group in groups for k in group) != list(range(self.total)) or len(set(map(len, groups))) > 1:
            problem = f"axis_index_groups must cover all indices below {self.total} exactly once, in groups of one size"
            raise ValueError(located(f"{self.operation}: {problem}, but got {groups}."))
        return np.array(groups, np.int32)

    def operand(self, leaf: Any) -> Array:
        return vary(as_array(leaf, f"The operand of {self.operation}"), self.checked)

    def dimension(self, dimension: int, rank: int, option: str) -> int:
        if not -rank <= operator.index(dimension) < rank:
            raise ValueError(located(f"{self.operation}: {option} {dimension} is out of bounds for rank {rank}."))
        return dimension % rank

    def with_entries(self, x: Array, dimension: int, tiled: bool) -> Array:
        """Checks that a dimension has an entry, or if `tiled` an equal block, for each member."""
        size = x.shape[dimension]
        if size % self.size if tiled else size != self.size:
            problem = f"the size of dimension {dimension} of {x.aval} must be {'divisible by' if tiled else 'equal to'}"
            raise ValueError(located(f"{self.operation}: {problem} the size of the named axis, {self.size}."))
        return split_dimension(x, dimension, self.size) if tiled else x

    def position(self) -> Array:
        return vary(position_along(self.sizes), self.checked) if self.sizes else as_array(0)

    def own(self, table: np.ndarray) -> Array:
        """This participant's row of a table."""
        return _take(from_numpy(table.astype(np.int32)), 0, self.position())

    def _places(self) -> tuple[np.ndarray, np.ndarray]:
        """For each participant, the members of its group, and its rank among them."""
        assert self.groups is not None
        group, rank = np.divmod(np.argsort(self.groups.ravel()), self.size)
        return self.groups[group], rank

    def _by_axis(self, x: Array, dimension: int) -> Array:
        return shape.reshape(x, (*x.shape[:dimension], *self.sizes.values(), *x.shape[dimension + 1 :]))

    def gather(self, x: Array, dimension: int, invariant: bool = False) -> Array:
        for name, size in reversed(self.sizes.items()):
            x = AllGather(name, size, dimension, invariant and name in self.checked)(x)
        x = merge_dimensions(x, dimension, len(self.sizes))
        return x if self.groups is None else _take(x, dimension, self.own(self._places()[0]))

    def reduce(self, x: Array, combiner: str) -> Array:
        if self.groups is not None:
            return Reduce(combiner, (0,))(self.gather(x, 0))
        for name in self.sizes:
            x = AllReduce(name, combiner, name in self.checked)(x)
        return x

    def scatter_sum(self, x: Array, dimension: int) -> Array:
        if self.groups is not None:
            return shape.sum_over(self.exchange(x, dimension), [dimension])
        x = self._by_axis(x, dimension)
        for name, size in self.sizes.items():
            x = ReduceScatter(name, size, dimension)(x)
        return x

    def exchange(self, x: Array, dimension: int) -> Array:
        if self.groups is not None:
            return _take(self.gather(x, dimension), dimension + 1, self.own(self._places()[1]))
        x = self._by_axis(x, dimension)
        for position, (name, size) in enumerate(self.sizes.items(), dimension):
            x = AllToAll(name, size, position)(x)
        return merge_dimensions(x, dimension, len(self.sizes))

    def map(self, function: Callable[[Array], Array], tree: Any) -> Any:
        return tree_map(lambda leaf: function(self.operand(leaf)), tree)


def _reduce(operation: str, combiner: str, tree: Any, axis_name: Any, groups: Groups) -> Any:
    """An integer that names no axis is a dimension of the operand."""
    names = axis_name if isinstance(axis_name, (tuple, list)) else (axis_name,)
    dimensions = [name for name in names if type(name) is int and name not in bound_axes()]
    team = _Team(operation, [name for name in names if name not in dimensions], groups)

    def reduce(leaf: Any) -> Any:
        if isinstance(leaf, (int, float, complex)):  # It stays a Python number, so that it can be used in a shape.
            return leaf * team.size if combiner == "add" else leaf
        x = team.operand(leaf)
        if combiner == "add" and x.dtype == dtypes.BOOL:
            x = ops.convert(x, dtypes.INT32)
        if dimensions:
            x = Reduce(combiner, tuple(sorted([team.dimension(d, x.ndim, "dimension") for d in dimensions])))(x)
        return team.reduce(x, combiner)

    return tree_map(reduce, tree)


def axis_size(axis_name: Any) -> int:
    """The number of devices or examples along a named axis, or along a tuple of them."""
    return _Team("axis_size", axis_name).size


def axis_index(axis_name: Any) -> Array:
    """The int32 position of this device or example along a named axis. Of several axes, the last varies fastest."""
    return _Team("axis_index", axis_name).position()


def psum(x: Any, axis_name: Any, *, axis_index_groups: Groups = None) -> Any:
    """The sum of each leaf of `x` over a named axis, or a tuple of them. Bools are counted.

    With `axis_index_groups`, here and in the other collectives, each group of positions works by itself.
    """
    return _reduce("psum", "add", x, axis_name, axis_index_groups)


def pmean(x: Any, axis_name: Any, *, axis_index_groups: Groups = None) -> Any:
    """The mean of each leaf of `x` over a named axis. Integers give floats."""
    count = _Team("pmean", axis_name, axis_index_groups).size
    return tree_map(lambda total: total / count, psum(x, axis_name, axis_index_groups=axis_index_groups))


def pmax(x: Any, axis_name: Any, *, axis_index_groups: Groups = None) -> Any:
    """The maximum of each leaf of `x` over a named axis. Unlike JAX's, it has a derivative."""
    return _reduce("pmax", "max", x, axis_name, axis_index_groups)


def pmin(x: Any, axis_name: Any, *, axis_index_groups: Groups = None) -> Any:
    """The minimum of each leaf of `x` over a named axis. Unlike JAX's, it has a derivative."""
    return _reduce("pmin", "min", x, axis_name, axis_index_groups)


def all_gather(
    x: Any, axis_name: Any, *, axis_index_groups: Groups = None, axis: int = 0, tiled: bool = False, to: str = "varying"
) -> Any:
    """Each leaf of `x` from all along a named axis: stacked along `axis`, or concatenated if `tiled`.

    With `to="invarying"`, `shard_map` takes the result for one value that the devices share.
    """
    team = _Team("all_gather", axis_name, axis_index_groups)
    if to not in ("varying", "invarying"):
        raise ValueError(located(f"all_gather: `to` must be 'varying' or 'invarying', but got {to!r}."))

    def gather(part: Array) -> Array:
        dimension = team.dimension(axis, part.ndim + (not tiled), "axis")
        return merge_dimensions(team.gather(part, dimension, to == "invarying"), dimension, 1 + tiled)

    return team.map(gather, x)


def psum_scatter(
    x: Any, axis_name: Any, *, scatter_dimension: int = 0, axis_index_groups: Groups = None, tiled: bool = False
) -> Any:
    """`psum`, of which position `k` keeps only entry `k` along `scatter_dimension`, or block `k` if `tiled`."""
    team = _Team("psum_scatter", axis_name, axis_index_groups)

    def scatter(term: Array) -> Array:
        dimension = team.dimension(scatter_dimension, term.ndim, "scatter_dimension")
        return team.scatter_sum(team.with_entries(term, dimension, tiled), dimension)

    return team.map(scatter, x)


def all_to_all(
    x: Any, axis_name: Any, split_axis: int, concat_axis: int, *, axis_index_groups: Groups = None, tiled: bool = False
) -> Any:
    """Sends entry `k` along `split_axis` to position `k`, and stacks what arrives along `concat_axis`.

    If `tiled`, blocks are sent and concatenated, so that no dimension comes or goes.
    """
    team = _Team("all_to_all", axis_name, axis_index_groups)

    def exchange(part: Array) -> Array:
        source = team.dimension(split_axis, part.ndim, "split_axis")
        target = team.dimension(concat_axis, part.ndim, "concat_axis")
        arrived = team.exchange(team.with_entries(part, source, tiled), source)
        return merge_dimensions(shape.move_axis(arrived, source, target), target, 1 + tiled)

    return team.map(exchange, x)


def pswapaxes(x: Any, axis_name: Any, axis: int, *, axis_index_groups: Groups = None) -> Any:
    """Swaps a named axis with a dimension of the same size."""
    return all_to_all(x, axis_name, axis, axis, axis_index_groups=axis_index_groups)


def ppermute(x: Any, axis_name: Any, perm: Sequence[tuple[int, int]]) -> Any:
    """Sends each leaf of `x` along the (source, destination) pairs of `perm`. Whoever gets nothing has zeros."""
    team = _Team("ppermute", axis_name)
    source_of = {int(target) % team.size: int(source) % team.size for source, target in perm}
    if len(set(source_of.values())) < len(perm):
        raise ValueError(located(f"ppermute sources and destinations must be unique, but got {perm}."))

    def send(part: Array) -> Array:
        if len(team.sizes) == 1:
            return Permute(next(iter(team.sizes)), tuple(map(source_of.get, range(team.size))))(part)
        source = team.own(np.array([source_of.get(target, -1) for target in range(team.size)]))
        return ops.select(ops.lt(source, 0), 0, _take(team.gather(part, 0), 0, source))

    return team.map(send, x)


def pshuffle(x: Any, axis_name: Any, perm: Sequence[int]) -> Any:
    """Position `k` gets the leaves of `x` from position `perm[k]`."""
    if sorted(perm) != list(range(len(perm))):
        raise ValueError(located(f"pshuffle: `perm` does not represent a permutation: {perm}."))
    return ppermute(x, axis_name, list(zip(perm, range(len(perm)))))


def pbroadcast(x: Any, axis_name: Any, source: int) -> Any:
    """Everyone along a named axis gets the leaves of `x` from position `source`."""
    team = _Team("pbroadcast", axis_name)
    if not 0 <= source < team.size:
        raise ValueError(located(f"pbroadcast: `source` must be a position below {team.size}, but got {source}."))
    return team.map(lambda part: _take(team.gather(part, 0), 0, as_array(source)), x)


def pcast(x: Any, axis_name: Any, *, to: str) -> Any:
    """With `to="varying"`, gives each device of a `shard_map` its own copy of `x`, whose gradient is not summed."""
    if to in ("reduced", "unreduced"):
        raise NotImplementedError(located(f"pcast: there are no {to} types. Use `psum` or `psum_scatter`."))
    if to != "varying":
        raise ValueError(located(f"pcast: `to` must be 'varying', but got {to!r}."))
    team = _Team("pcast", tuple(axis_name) if isinstance(axis_name, (set, frozenset)) else axis_name)
    return tree_map(team.operand, x)


def pvary(x: Any, axis_name: Any) -> Any:
    """The older name of `pcast(x, axis_name, to="varying")`."""
    return pcast(x, axis_name, to="varying")


def ragged_all_to_all(
    operand: Any,
    output: Any,
    input_offsets: Any,
    send_sizes: Any,
    output_offsets: Any,
    recv_sizes: Any,
    *,
    axis_name: Any,
    axis_index_groups: Groups = None,
) -> Array:
    """`output`, with runs of rows of everyone's `operand` written into it.

    The four integer vectors have the same number of entries for each position. Entry `k` sends `send_sizes[k]` rows
    from `input_offsets[k]` on, which the receiver writes from `output_offsets[k]` on. `recv_sizes` counts what arrives.
    """
    team = _Team("ragged_all_to_all", axis_name, axis_index_groups)
    x, y, *vectors = map(team.operand, (operand, output, input_offsets, send_sizes, output_offsets, recv_sizes))
    _check_ragged(x, y, vectors, team.size)
    count, blocks = vectors[0].size, [split_dimension(ops.convert(v, dtypes.INT32), 0, team.size) for v in vectors]
    if not (count and x.size):
        return y
    starts, sizes, targets = (team.exchange(block, 0) for block in blocks[:3])
    # For each row of the output and each run that arrives: its place in the run, and among all the senders' rows.
    grid = (y.shape[0], *starts.shape)
    place = ops.sub(shape.Iota(grid, dtypes.INT32)(), targets)
    is_written = ops.bitwise_and(ops.le(0, place), ops.lt(place, ops.minimum(sizes, blocks[3])))
    first_row = ops.add(ops.mul(shape.Iota(starts.shape, dtypes.INT32)(), x.shape[0]), starts)
    source = Reduce("max", (1, 2))(ops.select(is_written, ops.add(first_row, place), -1))
    rows = _take(merge_dimensions(team.gather(x, 0), 0), 0, source)
    return ops.select(shape.pad_rank(ops.lt(source, 0), y.ndim, at=1), y, rows)


def _check_ragged(x: Array, y: Array, vectors: Sequence[Array], size: int) -> None:
    if not (x.ndim and y.ndim) or (x.shape[1:], x.dtype) != (y.shape[1:], y.dtype):
        problem = f"`operand` and `output` must have rows of one shape and dtype, but are {x.aval} and {y.aval}"
        raise ValueError(located(f"ragged_all_to_all: {problem}."))
    if any(v.dtype not in dtypes.INTEGER or v.ndim != 1 or v.size % size or v.size != vectors[0].size for v in vectors):
        problem = f"the offsets and sizes must be integer vectors of one length, a multiple of {size}"
        raise ValueError(located(f"ragged_all_to_all: {problem}, but are {', '.join(str(v.aval) for v in vectors)}."))
