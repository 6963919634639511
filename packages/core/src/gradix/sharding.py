"""Meshes of devices, and the ways to lay arrays out on them."""

from gradix._base.tracebacks import export_boundaries as _export_boundaries
from gradix._sharding.constraints import auto_axes as auto_axes
from gradix._sharding.constraints import explicit_axes as explicit_axes
from gradix._sharding.constraints import reshard as reshard
from gradix._sharding.mesh import AbstractMesh as AbstractMesh
from gradix._sharding.mesh import AxisType as AxisType
from gradix._sharding.mesh import Mesh as Mesh
from gradix._sharding.mesh import get_abstract_mesh as get_abstract_mesh
from gradix._sharding.mesh import get_mesh as get_mesh
from gradix._sharding.mesh import set_mesh as set_mesh
from gradix._sharding.mesh import use_abstract_mesh as use_abstract_mesh
from gradix._sharding.shardings import NamedSharding as NamedSharding
from gradix._sharding.shardings import PartitionSpec as PartitionSpec
from gradix._sharding.shardings import Sharding as Sharding
from gradix._sharding.shardings import SingleDeviceSharding as SingleDeviceSharding

_export_boundaries(__name__)
