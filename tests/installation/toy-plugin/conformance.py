import pytest

from gradix.backend import get_backend
from gradix.testing import conformance


@pytest.mark.parametrize("dtype", conformance.DTYPES, ids=str)
def test_every_primitive(dtype):
    conformance.check(conformance.cases(dtype), get_backend("toy"))
