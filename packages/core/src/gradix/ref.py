"""Mutable arrays, which work under every transformation."""

from gradix._base.tracebacks import export_boundaries as _export_boundaries
from gradix._state.ref import Ref as Ref
from gradix._state.ref import addupdate as addupdate
from gradix._state.ref import discharge as discharge
from gradix._state.ref import freeze as freeze
from gradix._state.ref import get as get
from gradix._state.ref import new_ref as new_ref
from gradix._state.ref import set as set
from gradix._state.ref import swap as swap

_export_boundaries(__name__)
