"""Descriptions of a kernel's grid, its blocks and its scratch memory."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from gradix._base import dtypes
from gradix._base.dtypes import DType
from gradix._base.source import located
from gradix._ir.types import Shape
from gradix.lax._arguments import as_dtype, as_shape


@dataclass(frozen=True)
class Squeezed:
    """A block dimension of size 1 that the kernel does not see. None means the same."""


@dataclass(frozen=True)
class Blocked:
    """A block dimension whose index counts blocks. A plain integer means the same."""

    block_size: int


@dataclass(frozen=True)
class Element:
    """A block dimension whose index counts elements, of the array with `padding` more at its start and end."""

    block_size: int
    padding: tuple[int, int] = (0, 0)


@dataclass(frozen=True)
class Buffered:
    """How many blocks a pipeline should keep in flight: a hint."""

    buffer_count: int
    use_lookahead: bool = False


@dataclass(frozen=True)
class BlockSpec:
    """The block of an array that the kernel gets at each step of the grid.

    `index_map` takes the step's position, then any prefetched references, and gives the block's index along each
    axis. By default the block is the whole array and the indices are zero. The compiler chooses where blocks lie and
    when they move, so `pipeline_mode` and `memory_space` are hints.
    """

    block_shape: Sequence[Any] | None = None
    index_map: Callable[..., Any] | None = None
    pipeline_mode: Buffered | None = None
    _: KW_ONLY
    memory_space: Any = None


no_block_spec = BlockSpec()


class GridSpec:
    """The arguments `grid`, `in_specs`, `out_specs` and `scratch_shapes` of `pallas_call`, as one object."""

    num_scalar_prefetch = 0

    def __init__(
        self, grid: Any = (), in_specs: Any = no_block_spec, out_specs: Any = no_block_spec, scratch_shapes: Any = ()
    ) -> None:
        self.grid = tuple(grid) if isinstance(grid, (tuple, list)) else (grid,)
        self.in_specs, self.out_specs, self.scratch_shapes = map(as_tuple, (in_specs, out_specs, scratch_shapes))


class PrefetchScalarGridSpec(GridSpec):
    """A `GridSpec` for a call whose first arguments go whole to the kernel and to every index map."""

    def __init__(
        self,
        num_scalar_prefetch: int,
        grid: Any = (),
        in_specs: Any = no_block_spec,
        out_specs: Any = no_block_spec,
        scratch_shapes: Any = (),
    ) -> None:
        super().__init__(grid, in_specs, out_specs, scratch_shapes)
        self.num_scalar_prefetch = num_scalar_prefetch


def as_tuple(tree: Any) -> Any:
    """A list and a tuple are the same thing at the top of any tree that describes a kernel."""
    return tuple(tree) if isinstance(tree, list) else tree


@dataclass(frozen=True)
class MemoryRef:
    """A temporary for `scratch_shapes` or `run_scoped`."""

    shape: Shape
    dtype: DType
    memory_space: Any


class MemorySpace(enum.Enum):
    """Where an array would like to be. Calling one with a shape and a dtype describes a temporary there.

    The back end decides all the same: small temporaries become registers, and the rest the fastest memory that fits.
    """

    ANY = "any"
    HBM = "hbm"
    VMEM = "vmem"
    SMEM = "smem"

    def __call__(self, shape: Sequence[int], dtype: Any) -> MemoryRef:
        return MemoryRef(as_shape(self.name, shape), dtypes.canonicalize(as_dtype(self.name, dtype)), self)

    def like(self, x: Any) -> MemoryRef:
        """A temporary with the shape and dtype of `x`."""
        return self(x.shape, x.dtype)


class SemaphoreType(enum.Enum):
    """A counter for `scratch_shapes` or `run_scoped`. Calling one with a shape describes an array of them."""

    REGULAR = "regular"
    DMA = "dma"

    def __call__(self, shape: Sequence[int]) -> MemoryRef:
        return MemoryRef(as_shape("A semaphore", shape), dtypes.INT32, self)


def as_memory_ref(description: Any, what: str) -> MemoryRef:
    if isinstance(description, SemaphoreType):
        return description(())
    if not (hasattr(description, "shape") and hasattr(description, "dtype")):
        raise TypeError(located(f"{what} must be like `VMEM(shape, dtype)` or a `SemaphoreType`, got {description!r}."))
    return description if isinstance(description, MemoryRef) else MemorySpace.ANY.like(description)


class GridDimensionSemantics(enum.StrEnum):
    """Whether a kernel promises that scratch carries nothing from step to step along an axis of its grid."""

    PARALLEL = "parallel"
    ARBITRARY = "arbitrary"


@dataclass(frozen=True)
class CompilerParams:
    """Options for `pallas_call`. `dimension_semantics` has "parallel" or "arbitrary" for each axis of the grid.

    The other two are hints for hardware whose compilers need them.
    """

    dimension_semantics: Sequence[str] | None = None
    _: KW_ONLY
    vmem_limit_bytes: int | None = None
    disable_bounds_checks: bool = False


@dataclass(frozen=True)
class InterpretParams:
    """As the `interpret` of `pallas_call`, it means the same as True. It takes none of JAX's options."""


@dataclass(frozen=True)
class CostEstimate:
    """What a kernel costs: a hint, since the compiler sees into kernels and counts for itself."""

    flops: int
    transcendentals: int
    bytes_accessed: int
    remote_bytes_transferred: int = 0
