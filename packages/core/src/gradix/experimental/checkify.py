"""Run-time checks whose failures are returned as values. `docs/debugging.md` has examples."""

from gradix._debug import assertions as _assertions
from gradix._debug.assertions import ErrorCategory as ErrorCategory
from gradix._debug.assertions import JaxRuntimeError as JaxRuntimeError
from gradix._debug.assertions import check as check
from gradix._debug.assertions import debug_check as debug_check
from gradix._debug.checkify import checkify as checkify
from gradix._debug.checkify import user_checks as user_checks
from gradix._debug.error import Error as Error
from gradix._debug.error import check_error as check_error

nan_checks: _assertions.Categories = frozenset({_assertions.NaNError})
div_checks: _assertions.Categories = frozenset({_assertions.DivisionByZeroError})
index_checks: _assertions.Categories = frozenset({_assertions.OOBError})
float_checks = nan_checks | div_checks
automatic_checks = float_checks | index_checks
all_checks = automatic_checks | user_checks
init_error = Error()
