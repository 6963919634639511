"""Rematerialisation."""

from gradix import checkpoint_policies as checkpoint_policies
from gradix._base.tracebacks import export_boundaries as _export_boundaries
from gradix._transforms.remat import checkpoint as checkpoint
from gradix._transforms.remat import checkpoint_name as checkpoint_name
from gradix._transforms.remat import remat as remat

_export_boundaries(__name__)
