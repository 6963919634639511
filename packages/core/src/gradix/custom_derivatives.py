"""Functions with derivatives of their own."""

from gradix._base.tracebacks import export_boundaries as _export_boundaries
from gradix._transforms.closures import closure_convert as closure_convert
from gradix._transforms.closures import custom_gradient as custom_gradient
from gradix._transforms.custom import SymbolicZero as SymbolicZero
from gradix._transforms.custom_jvp import custom_jvp as custom_jvp
from gradix._transforms.custom_vjp import CustomVJPPrimal as CustomVJPPrimal
from gradix._transforms.custom_vjp import custom_vjp as custom_vjp
from gradix._transforms.custom_vjp import custom_vjp_primal_tree_values as custom_vjp_primal_tree_values

_export_boundaries(__name__)
