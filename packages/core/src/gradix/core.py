"""The types that stand for arrays while a function is traced."""

from gradix._base.tracebacks import export_boundaries as _export_boundaries
from gradix._jit.contexts import ensure_compile_time_eval as ensure_compile_time_eval
from gradix._jit.shapes import ShapedArray as ShapedArray
from gradix._jit.stages import eval_jaxpr as eval_jaxpr
from gradix._tracing.core import Tracer as Tracer

_export_boundaries(__name__)
