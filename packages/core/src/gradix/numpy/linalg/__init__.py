"""Linear algebra with NumPy's names. Matrices are the last two axes, and any others are a batch."""

from gradix._base.tracebacks import export_boundaries as _export_boundaries
from gradix.numpy.linalg._decompositions import cholesky as cholesky
from gradix.numpy.linalg._decompositions import eig as eig
from gradix.numpy.linalg._decompositions import eigh as eigh
from gradix.numpy.linalg._decompositions import eigvals as eigvals
from gradix.numpy.linalg._decompositions import eigvalsh as eigvalsh
from gradix.numpy.linalg._decompositions import qr as qr
from gradix.numpy.linalg._decompositions import svd as svd
from gradix.numpy.linalg._decompositions import svdvals as svdvals
from gradix.numpy.linalg._determinants import det as det
from gradix.numpy.linalg._determinants import slogdet as slogdet
from gradix.numpy.linalg._norms import cond as cond
from gradix.numpy.linalg._norms import matrix_norm as matrix_norm
from gradix.numpy.linalg._norms import matrix_rank as matrix_rank
from gradix.numpy.linalg._norms import norm as norm
from gradix.numpy.linalg._norms import vector_norm as vector_norm
from gradix.numpy.linalg._products import cross as cross
from gradix.numpy.linalg._products import diagonal as diagonal
from gradix.numpy.linalg._products import matmul as matmul
from gradix.numpy.linalg._products import matrix_power as matrix_power
from gradix.numpy.linalg._products import matrix_transpose as matrix_transpose
from gradix.numpy.linalg._products import multi_dot as multi_dot
from gradix.numpy.linalg._products import outer as outer
from gradix.numpy.linalg._products import tensordot as tensordot
from gradix.numpy.linalg._products import trace as trace
from gradix.numpy.linalg._products import vecdot as vecdot
from gradix.numpy.linalg._solvers import inv as inv
from gradix.numpy.linalg._solvers import lstsq as lstsq
from gradix.numpy.linalg._solvers import pinv as pinv
from gradix.numpy.linalg._solvers import solve as solve
from gradix.numpy.linalg._solvers import tensorinv as tensorinv
from gradix.numpy.linalg._solvers import tensorsolve as tensorsolve

_export_boundaries(__name__)
