"""Meshes and shardings, in their forms for one device. Anything that needs more raises."""

from gradix._jit.devices import reshard as reshard
from gradix._jit.mesh import AxisType as AxisType
from gradix._jit.mesh import Mesh as Mesh
from gradix._jit.mesh import set_mesh as set_mesh
from gradix._jit.sharding import NamedSharding as NamedSharding
from gradix._jit.sharding import PartitionSpec as PartitionSpec
from gradix._jit.sharding import Sharding as Sharding
from gradix._jit.sharding import SingleDeviceSharding as SingleDeviceSharding
