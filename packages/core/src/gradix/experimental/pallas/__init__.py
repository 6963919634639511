"""A language for kernels that work on blocks of arrays, compiled for every back end."""

from typing import TYPE_CHECKING

from gradix._base.lazy import lazy_exports as _lazy_exports
from gradix._pallas.call import pallas_call as pallas_call
from gradix._pallas.language import cdiv as cdiv
from gradix._pallas.language import debug_check as debug_check
from gradix._pallas.language import debug_print as debug_print
from gradix._pallas.language import dot as dot
from gradix._pallas.language import dslice as dslice
from gradix._pallas.language import loop as loop
from gradix._pallas.language import multiple_of as multiple_of
from gradix._pallas.language import next_power_of_2 as next_power_of_2
from gradix._pallas.language import num_programs as num_programs
from gradix._pallas.language import program_id as program_id
from gradix._pallas.language import when as when
from gradix._pallas.scratch import run_scoped as run_scoped
from gradix._pallas.scratch import semaphore_read as semaphore_read
from gradix._pallas.scratch import semaphore_signal as semaphore_signal
from gradix._pallas.scratch import semaphore_wait as semaphore_wait
from gradix._pallas.scratch import with_scoped as with_scoped
from gradix._pallas.specs import Blocked as Blocked
from gradix._pallas.specs import BlockSpec as BlockSpec
from gradix._pallas.specs import Buffered as Buffered
from gradix._pallas.specs import CostEstimate as CostEstimate
from gradix._pallas.specs import Element as Element
from gradix._pallas.specs import GridSpec as GridSpec
from gradix._pallas.specs import MemoryRef as MemoryRef
from gradix._pallas.specs import MemorySpace as MemorySpace
from gradix._pallas.specs import Squeezed as Squeezed
from gradix._pallas.specs import no_block_spec as no_block_spec
from gradix._state.ref import run_state as run_state
from gradix.numpy._subscripts import Slice as Slice

ANY = MemorySpace.ANY
ds = dslice
squeezed = Squeezed()

if TYPE_CHECKING:
    from gradix.experimental.pallas import tpu as tpu
else:
    __getattr__ = _lazy_exports(__name__)
