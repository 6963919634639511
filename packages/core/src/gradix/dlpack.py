"""Exchanging arrays with other libraries. To export one, pass it to that library's `from_dlpack`."""

from gradix._base.tracebacks import export_boundaries as _export_boundaries
from gradix._jit.dlpack import from_dlpack as from_dlpack
from gradix._jit.dlpack import is_supported_dtype as is_supported_dtype

_export_boundaries(__name__)
