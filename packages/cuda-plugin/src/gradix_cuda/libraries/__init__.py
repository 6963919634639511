"""The routines that a `Call` can name: NVIDIA's libraries through ctypes, and kernels of our own.

CuPy's wrappers refuse to run while a stream is capturing; the libraries themselves do not.
"""

from __future__ import annotations

from typing import Any

from gradix.backend import Call, Library, deliberate
from gradix_cuda.libraries import attention, convolution, exchange, factorisations, fft, host, linalg, matmul, sort
from gradix_cuda.libraries.routine import Libraries as Libraries
from gradix_cuda.libraries.routine import Routine as Routine

LIBRARY = Library(
    product_dtypes=tuple(matmul.DATA_TYPES),
    convolution_dtypes=tuple(convolution.DATA_TYPES),
    convolution_rank=3,
    bias_dtypes=matmul.BIAS_DTYPES,
)

_ROUTINES: dict[str, type[Routine]] = {
    "matmul": matmul.Matmul,
    "biased_matmul": matmul.BiasedMatmul,
    **convolution.ROUTINES,
    "attention": attention.Forward,
    "attention_grad": attention.Backward,
    "argsort": sort.Argsort,
    "cholesky": linalg.Cholesky,
    "lu": linalg.Lu,
    "triangular_solve": linalg.TriangularSolve,
    "householder": factorisations.Householder,
    "householder_product": factorisations.HouseholderProduct,
    "eigh": factorisations.Eigh,
    "svd": factorisations.Svd,
    "fft": fft.Fft,
    "callback": host.Callback,
    "exchange": exchange.Exchange,
    **dict.fromkeys(("eig", "schur", "hessenberg", "tridiagonal"), host.OnHost),
}


def describe(call: Call) -> Routine:
    """All that is known of a call before there is a GPU to run it on."""
    if call.routine not in _ROUTINES:
        fix = "Run this part with `gradix.jit(..., backend='cpu')`."
        raise deliberate(NotImplementedError(f"The CUDA back end has no routine for {call.routine}. {fix}"))
    given: Any = call.parameters
    is_beyond_library = given.get("pivoting") or len(given.get("lengths", ())) > fft.MOST_AXES
    return host.OnHost(call) if is_beyond_library else _ROUTINES[call.routine](call)
