"""All that a back-end plugin sees of gradix."""

from typing import TYPE_CHECKING

from gradix._base.lazy import lazy_exports as _lazy_exports

if TYPE_CHECKING:
    from gradix._base import dlpack as dlpack
    from gradix._base.dtypes import storage as storage
    from gradix._base.errors import JaxRuntimeError as JaxRuntimeError
    from gradix._base.errors import deliberate as deliberate
    from gradix._base.installation import how_to_install as how_to_install
    from gradix._base.records import dataclass as dataclass
    from gradix._base.source import hide_frames as hide_frames
    from gradix._base.source import located as located
    from gradix._ir.types import ArrayType as ArrayType
    from gradix.backend import disk_cache as disk_cache
    from gradix.backend.interface import Backend as Backend
    from gradix.backend.interface import CallPlan as CallPlan
    from gradix.backend.interface import Device as Device
    from gradix.backend.interface import Executable as Executable
    from gradix.backend.interface import Library as Library
    from gradix.backend.interface import Machine as Machine
    from gradix.backend.job import Route as Route
    from gradix.backend.job import current_job as current_job
    from gradix.backend.kernel import NATIVE_OPERATIONS as NATIVE_OPERATIONS
    from gradix.backend.kernel import Address as Address
    from gradix.backend.kernel import Allocate as Allocate
    from gradix.backend.kernel import Assign as Assign
    from gradix.backend.kernel import Block as Block
    from gradix.backend.kernel import Buffer as Buffer
    from gradix.backend.kernel import Call as Call
    from gradix.backend.kernel import Combiner as Combiner
    from gradix.backend.kernel import Compute as Compute
    from gradix.backend.kernel import Constant as Constant
    from gradix.backend.kernel import Declare as Declare
    from gradix.backend.kernel import For as For
    from gradix.backend.kernel import If as If
    from gradix.backend.kernel import Kernel as Kernel
    from gradix.backend.kernel import Lanes as Lanes
    from gradix.backend.kernel import Load as Load
    from gradix.backend.kernel import LoopIndex as LoopIndex
    from gradix.backend.kernel import Parallel as Parallel
    from gradix.backend.kernel import Read as Read
    from gradix.backend.kernel import Statement as Statement
    from gradix.backend.kernel import Store as Store
    from gradix.backend.kernel import Value as Value
    from gradix.backend.kernel import Variable as Variable
    from gradix.backend.kernel import View as View
    from gradix.backend.kernel import While as While
    from gradix.backend.kernel import identity as identity
    from gradix.backend.kernel import inner_blocks as inner_blocks
    from gradix.backend.kernel import upper_bound as upper_bound
    from gradix.backend.kernel import used_values as used_values
    from gradix.backend.kernel import walk as walk
    from gradix.backend.memory import MemoryPlan as MemoryPlan
    from gradix.backend.memory import plan_memory as plan_memory
    from gradix.backend.plugins import BackendPlugin as BackendPlugin
    from gradix.backend.plugins import cpu_device_count as cpu_device_count
    from gradix.backend.plugins import get_backend as get_backend
    from gradix.backend.plugins import hookimpl as hookimpl
else:
    __getattr__ = _lazy_exports(__name__)
