"""Factorisations and solves over the last two axes."""

from gradix.lax.linalg._polar import qdwh as qdwh
from gradix.lax.linalg._reflections import hessenberg as hessenberg
from gradix.lax.linalg._reflections import householder_product as householder_product
from gradix.lax.linalg._reflections import ormqr as ormqr
from gradix.lax.linalg._reflections import qr as qr
from gradix.lax.linalg._reflections import tridiagonal as tridiagonal
from gradix.lax.linalg._spectra import EighImplementation as EighImplementation
from gradix.lax.linalg._spectra import EigImplementation as EigImplementation
from gradix.lax.linalg._spectra import SvdAlgorithm as SvdAlgorithm
from gradix.lax.linalg._spectra import eig as eig
from gradix.lax.linalg._spectra import eigh as eigh
from gradix.lax.linalg._spectra import schur as schur
from gradix.lax.linalg._spectra import svd as svd
from gradix.lax.linalg._triangular import cholesky as cholesky
from gradix.lax.linalg._triangular import cholesky_update as cholesky_update
from gradix.lax.linalg._triangular import lu as lu
from gradix.lax.linalg._triangular import lu_pivots_to_permutation as lu_pivots_to_permutation
from gradix.lax.linalg._triangular import symmetric_product as symmetric_product
from gradix.lax.linalg._triangular import triangular_solve as triangular_solve
from gradix.lax.linalg._tridiagonal import tridiagonal_solve as tridiagonal_solve
