"""The conformance suite: every primitive, in every dtype, gives on a back end what `evaluate` gives.

A back end conforms if `check(cases(dtype), backend)` passes for each of `DTYPES`. Rows of the elementwise table join
by themselves. Any other primitive needs a function under `@table`, and `uncovered` names those that have none.
"""

from gradix.testing.conformance import control, elementwise, routines, structure  # noqa: F401
from gradix.testing.conformance.suite import DTYPES as DTYPES
from gradix.testing.conformance.suite import Case as Case
from gradix.testing.conformance.suite import cases as cases
from gradix.testing.conformance.suite import check as check
from gradix.testing.conformance.suite import stage as stage
from gradix.testing.conformance.suite import uncovered as uncovered
