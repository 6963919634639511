"""The conformance suite on a GPU, or else on the shim."""

import pytest
from cuda_harness import gpu_or_shim

from gradix.testing import conformance


@pytest.mark.parametrize("dtype", conformance.DTYPES, ids=str)
def test_every_primitive(dtype):
    conformance.check(conformance.cases(dtype), gpu_or_shim())
