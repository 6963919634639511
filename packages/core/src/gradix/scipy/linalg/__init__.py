"""Linear algebra with SciPy's names, over the last two axes.

`overwrite_*`, `check_finite`, `lwork` and the like only tune SciPy's work, so any value gives the same result here.
"""

from typing import TYPE_CHECKING

from gradix._base.lazy import lazy_exports as _lazy_exports
from gradix._base.tracebacks import exported as _exported

if TYPE_CHECKING:
    from gradix.scipy.linalg._bisection import eigh_tridiagonal as eigh_tridiagonal
    from gradix.scipy.linalg._decompositions import eigh as eigh
    from gradix.scipy.linalg._decompositions import hessenberg as hessenberg
    from gradix.scipy.linalg._decompositions import polar as polar
    from gradix.scipy.linalg._decompositions import qr as qr
    from gradix.scipy.linalg._decompositions import qr_multiply as qr_multiply
    from gradix.scipy.linalg._decompositions import svd as svd
    from gradix.scipy.linalg._exponential import expm as expm
    from gradix.scipy.linalg._exponential import expm_frechet as expm_frechet
    from gradix.scipy.linalg._schur import funm as funm
    from gradix.scipy.linalg._schur import rsf2csf as rsf2csf
    from gradix.scipy.linalg._schur import schur as schur
    from gradix.scipy.linalg._schur import solve_sylvester as solve_sylvester
    from gradix.scipy.linalg._schur import sqrtm as sqrtm
    from gradix.scipy.linalg._solvers import cho_factor as cho_factor
    from gradix.scipy.linalg._solvers import cho_solve as cho_solve
    from gradix.scipy.linalg._solvers import cholesky as cholesky
    from gradix.scipy.linalg._solvers import det as det
    from gradix.scipy.linalg._solvers import inv as inv
    from gradix.scipy.linalg._solvers import lu as lu
    from gradix.scipy.linalg._solvers import lu_factor as lu_factor
    from gradix.scipy.linalg._solvers import lu_solve as lu_solve
    from gradix.scipy.linalg._solvers import solve as solve
    from gradix.scipy.linalg._solvers import solve_triangular as solve_triangular
    from gradix.scipy.linalg._special_matrices import block_diag as block_diag
    from gradix.scipy.linalg._special_matrices import circulant as circulant
    from gradix.scipy.linalg._special_matrices import companion as companion
    from gradix.scipy.linalg._special_matrices import convolution_matrix as convolution_matrix
    from gradix.scipy.linalg._special_matrices import dft as dft
    from gradix.scipy.linalg._special_matrices import fiedler as fiedler
    from gradix.scipy.linalg._special_matrices import fiedler_companion as fiedler_companion
    from gradix.scipy.linalg._special_matrices import hadamard as hadamard
    from gradix.scipy.linalg._special_matrices import hankel as hankel
    from gradix.scipy.linalg._special_matrices import helmert as helmert
    from gradix.scipy.linalg._special_matrices import hilbert as hilbert
    from gradix.scipy.linalg._special_matrices import invhilbert as invhilbert
    from gradix.scipy.linalg._special_matrices import invpascal as invpascal
    from gradix.scipy.linalg._special_matrices import leslie as leslie
    from gradix.scipy.linalg._special_matrices import pascal as pascal
    from gradix.scipy.linalg._special_matrices import toeplitz as toeplitz
else:
    __getattr__ = _lazy_exports(__name__, _exported)
