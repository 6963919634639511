"""The parts of the kernel language that JAX files under the TPU. Here they work on every back end."""

from gradix._pallas.language import load as load
from gradix._pallas.language import store as store
from gradix._pallas.scratch import async_copy as async_copy
from gradix._pallas.scratch import make_async_copy as make_async_copy
from gradix._pallas.scratch import sync_copy as sync_copy
from gradix._pallas.specs import CompilerParams as CompilerParams
from gradix._pallas.specs import GridDimensionSemantics as GridDimensionSemantics
from gradix._pallas.specs import InterpretParams as InterpretParams
from gradix._pallas.specs import MemorySpace as MemorySpace
from gradix._pallas.specs import PrefetchScalarGridSpec as PrefetchScalarGridSpec
from gradix._pallas.specs import SemaphoreType as SemaphoreType

HBM, SMEM, VMEM = MemorySpace.HBM, MemorySpace.SMEM, MemorySpace.VMEM
ARBITRARY, PARALLEL = GridDimensionSemantics.ARBITRARY, GridDimensionSemantics.PARALLEL
