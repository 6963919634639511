"""JAX's programming model on a compiler written in Python."""

from gradix import numpy as numpy
from gradix._base.config import config as config
from gradix._base.lazy import submodule_loader as _submodule_loader
from gradix._base.version import __version__ as __version__
from gradix._jit.contexts import disable_jit as disable_jit
from gradix._jit.contexts import enable_x64 as enable_x64
from gradix._jit.contexts import ensure_compile_time_eval as ensure_compile_time_eval
from gradix._jit.contexts import named_call as named_call
from gradix._jit.contexts import named_scope as named_scope
from gradix._jit.contexts import numpy_dtype_promotion as numpy_dtype_promotion
from gradix._jit.contexts import numpy_rank_promotion as numpy_rank_promotion
from gradix._jit.devices import block_until_ready as block_until_ready
from gradix._jit.devices import default_backend as default_backend
from gradix._jit.devices import device_count as device_count
from gradix._jit.devices import device_get as device_get
from gradix._jit.devices import device_put as device_put
from gradix._jit.devices import devices as devices
from gradix._jit.jit import clear_caches as clear_caches
from gradix._jit.jit import eval_shape as eval_shape
from gradix._jit.jit import jit as jit
from gradix._jit.jit import make_jaxpr as make_jaxpr
from gradix._jit.shapes import ShapeDtypeStruct as ShapeDtypeStruct
from gradix._jit.shapes import typeof as typeof
from gradix._tracing.array import Array as Array
from gradix.backend.interface import Device as Device

__getattr__ = _submodule_loader(__name__)
