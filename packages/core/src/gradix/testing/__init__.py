"""Seeded random programs that hold gradix against itself and against plain Python: `python -m gradix.testing`."""

from gradix.testing.checks import CHECKS as CHECKS
from gradix.testing.checks import ProgramFailure as ProgramFailure
from gradix.testing.checks import check_seed as check_seed
from gradix.testing.custom_rules import with_custom_jvp as with_custom_jvp
from gradix.testing.custom_rules import with_custom_vjp as with_custom_vjp
from gradix.testing.generator import generate as generate
from gradix.testing.meshes import constrained as constrained
from gradix.testing.meshes import on_mesh as on_mesh
from gradix.testing.program import draw as draw
