"""The conformance suite on the CPU, and the tests of the suite itself."""

import dataclasses

import pytest

from gradix._base import dtypes
from gradix._primitives import elementwise as ops
from gradix._primitives import shape
from gradix.backend import get_backend
from gradix.testing import conformance
from gradix.testing.conformance.suite import Samples


@pytest.mark.parametrize("dtype", conformance.DTYPES, ids=str)
def test_every_primitive(dtype):
    conformance.check(conformance.cases(dtype), get_backend("cpu"))


def test_every_primitive_that_reaches_the_compiler_has_a_case():
    assert not conformance.uncovered(), "Add a function under `@table` in gradix.testing.conformance."


def test_a_wrong_result_is_reported_by_case():
    @dataclasses.dataclass(frozen=True)
    class Wrong(shape.Reshape):
        def decompose(self, x):
            return ops.neg(x)

    x = Samples(dtypes.INT32).of([0, 5])
    with pytest.raises(AssertionError, match=r"^On cpu:\n.*Wrong.* at \(1,\) is -5, not 5$"):
        conformance.check([conformance.Case(ops.abs, x), conformance.Case(Wrong((2,)), x)], get_backend("cpu"))
