"""The part of Lineax that equations need: solvers for a root finder's Jacobian, and the operator of diagonal noise."""

from gradix_diffeq.linear._operators import DiagonalLinearOperator as DiagonalLinearOperator
from gradix_diffeq.linear._solvers import LU as LU
from gradix_diffeq.linear._solvers import QR as QR
from gradix_diffeq.linear._solvers import SVD as SVD
from gradix_diffeq.linear._solvers import AbstractLinearSolver as AbstractLinearSolver
from gradix_diffeq.linear._solvers import AutoLinearSolver as AutoLinearSolver
from gradix_diffeq.linear._solvers import Cholesky as Cholesky
