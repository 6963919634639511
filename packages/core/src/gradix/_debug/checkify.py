"""`checkify`: a trace that logs checks as values, and rewrites loops, branches and calls to hand theirs out."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from gradix._base.source import describe, located, user_location
from gradix._control.cond import Cond
from gradix._control.programs import avals_of, cut
from gradix._control.scan import Scan
from gradix._control.while_loop import CountedLoop, While, run_while
from gradix._debug import assertions
from gradix._debug.assertions import (
    Assertion,
    Categories,
    DivisionByZeroError,
    ErrorCategory,
    FailedCheckError,
    NaNError,
    OOBError,
)
from gradix._debug.error import Error, Layout, Log, first_failure
from gradix._ir.program import Program
from gradix._primitives import elementwise as ops
from gradix._primitives import shape
from gradix._sharding.manual import ShardMap
from gradix._tracing.array import Array
from gradix._tracing.core import Trace, running_under, state
from gradix._tracing.primitive import Primitive, Tangent
from gradix._tracing.staging import derived_from, replay, stage_closed
from gradix._transforms.call import Call
from gradix._transforms.custom import CustomCall, Rule
from gradix._transforms.functions import call_user_code, check_callable, wraps
from gradix._transforms.remat import Remat
from gradix._transforms.residuals import without_effects

user_checks: Categories = frozenset({FailedCheckError})


def checkify(
    f: Callable[..., Any], errors: Iterable[type[ErrorCategory]] = user_checks
) -> Callable[..., tuple[Error, Any]]:
    """A pure function that returns an `Error` beside the result of `f`, for the first check that failed.

    `errors` is a union of `user_checks`, `nan_checks`, `div_checks` and `index_checks`. The function runs on after a
    failure, and its arguments may be any values.
    """
    check_callable("checkify", f)
    categories = frozenset(errors) if isinstance(errors, Iterable) else frozenset([None])
    if not all(isinstance(category, type) and issubclass(category, ErrorCategory) for category in categories):
        raise TypeError(located(f"checkify: `errors` must be a set such as `checkify.all_checks`, but got {errors!r}."))

    @wraps(f)
    def checked(*args: Any, **kwargs: Any) -> tuple[Error, Any]:
        with _Checker(categories) as checker:
            result = call_user_code(f, *args, **kwargs)
        return Error(checker.log.layout, checker.log.leaves), result

    return checked


class _Checked(NamedTuple):
    """A program whose checks are gone. The leaves of their `Error` follow its own outputs."""

    program: Program
    layout: Layout
    result_count: int

    @staticmethod
    def of(program: Program, categories: Categories) -> _Checked:
        def make() -> _Checked:
            checker = _Checker(categories)

            def run(*inputs: Array) -> list[Array]:
                with checker:
                    return [*replay(program, inputs), *checker.log.leaves]

            staged = derived_from(program, "checkify", stage_closed(run, program.in_avals))
            return _Checked(staged, checker.log.layout, len(program.outputs))

        return program.derived(("checkify", categories), make)

    def run(self, operands: Sequence[Array], log: Log, first: int = 0) -> list[Array]:
        """The results. The checks go into a log that has their sites from position `first` on."""
        results, leaves = cut(replay(self.program, operands), self.result_count)
        if leaves:
            log.merge(self.layout, leaves, first)
        return results


# What a rule gives: the layout of an error, and the results of the primitive followed by that error's leaves.
_Outcome = tuple[Layout, list[Array]]


class _Checker(Trace):
    __slots__ = ("categories", "log")

    def __init__(self, categories: Categories) -> None:
        super().__init__()
        self.categories, self.log = categories, Log()

    def process(self, primitive: Primitive, operands: Sequence[Any]) -> Any:
        if isinstance(primitive, Assertion):
            if primitive.category in self.categories or FailedCheckError in self.categories:
                with running_under(self.parent):
                    self.log.note(primitive, operands[0], operands[1:])
            return []
        if primitive.programs:
            return self._look_inside(primitive, operands)
        with running_under(self.parent):
            result = self.parent.process(primitive, operands)
        if self.categories != user_checks:
            self._guard(primitive, operands, result if primitive.multiple_results else [result])
        return result

    def _guard(self, primitive: Primitive, operands: Sequence[Array], results: Sequence[Array]) -> None:
        source = _source()
        assertions.guard_operands(primitive, operands, source, self.categories)
        if NaNError in self.categories and assertions.computes(primitive):
            assertions.guard_results(primitive.name, results, source)

    def _look_inside(self, primitive: Primitive, operands: Sequence[Array]) -> list[Array]:
        # One of gradix's own functions counts as one operation: it may compute invalid values that it leaves out.
        is_builtin = isinstance(primitive, Call) and primitive.is_builtin
        categories = self.categories - {NaNError, DivisionByZeroError} if is_builtin else self.categories
        with running_under(self.parent):
            layout, outputs = _with_error(primitive, operands, categories)
            results, leaves = cut(outputs, len(primitive.result_types(avals_of(operands))))
            self.log.extend(layout.at(_source()) if is_builtin else layout, leaves)
        if isinstance(primitive, Call) and is_builtin and NaNError in self.categories:
            assertions.guard_results(primitive.label, results, _source())
        return results


def _source() -> str:
    return describe(state.location or user_location())


@functools.singledispatch
def _with_error(primitive: Primitive, operands: Sequence[Array], categories: Categories) -> _Outcome:
    """A primitive with rules of its own stays as it is, and its checks run on a copy of its decomposition."""
    inner = _Checked.of(stage_closed(primitive.decompose, avals_of(operands)), categories)
    return inner.layout, [*_unchecked(primitive)(*operands), *_error_alone(inner, operands)]


def _unchecked(primitive: Primitive) -> Primitive:
    return primitive.with_programs([_Checked.of(program, frozenset()).program for program in primitive.programs])


def _error_alone(inner: _Checked, operands: Sequence[Array]) -> list[Array]:
    if not inner.layout.sites:
        return []
    return replay(without_effects(inner.program), list(map(ops.stop_gradient, operands)))[inner.result_count :]


@_with_error.register
def _call(call: Call | Remat, operands: Sequence[Array], categories: Categories) -> _Outcome:
    inner = _Checked.of(call.program, categories)
    return inner.layout, call.with_programs([inner.program])(*operands)


@_with_error.register
def _custom_call(call: CustomCall, operands: Sequence[Array], categories: Categories) -> _Outcome:
    inner = _Checked.of(call.program, categories)
    rule = functools.partial(_rule_with_error, call.rule, inner)
    return inner.layout, replace(call, program=inner.program, rule=rule)(*operands)


def _rule_with_error(
    rule: Rule, inner: _Checked, primals: Sequence[Array], tangents: Sequence[Tangent]
) -> tuple[list[Array], list[Tangent]]:
    with _Checker(frozenset()):  # The function's checks count, and not the copies that its rule makes by calling it.
        results, slopes = rule(primals, tangents)
    leaves = _error_alone(inner, primals)
    return [*results, *leaves], [*slopes, *[None] * len(leaves)]


@_with_error.register
def _derivative_of_while(loop: CountedLoop, operands: Sequence[Array], categories: Categories) -> _Outcome:
    # The forward pass has checked the user's indices, and the tape reaches past its ends on purpose.
    inner = _Checked.of(loop.decomposed(), categories - {OOBError})
    return inner.layout, replay(inner.program, operands) if inner.layout.sites else _unchecked(loop)(*operands)


@_with_error.register
def _shard_map(mapped: ShardMap, operands: Sequence[Array], categories: Categories) -> _Outcome:
    """Each device gives one row of a batch of errors."""

    def on_device(*inputs: Array) -> list[Array]:
        results, leaves = cut(replay(inner.program, inputs), inner.result_count)
        return results + [shape.reshape(x, (1, *x.shape)) for x in leaves]

    with mapped.region.scope():
        inner = _Checked.of(mapped.program, categories)
        program = stage_closed(on_device, mapped.program.in_avals)
    rows = [(mapped.region.axes, *[()] * aval.ndim) for aval in inner.program.out_avals[inner.result_count :]]
    results, stacked = cut(
        replace(mapped, program=program, outputs=(*mapped.outputs, *rows))(*operands), inner.result_count
    )
    return inner.layout, results + first_failure(stacked)


@_with_error.register
def _cond(cond: Cond, operands: Sequence[Array], categories: Categories) -> _Outcome:
    branches = [_Checked.of(branch, categories) for branch in cond.branches]
    layout = Layout.joined([branch.layout for branch in branches])

    def run(branch: _Checked, first: int, *inputs: Array) -> list[Array]:
        log = Log.of(layout, layout.passed())
        return [*branch.run(inputs, log, first), *log.leaves]

    firsts = itertools.accumulate([len(branch.layout.sites) for branch in branches], initial=0)
    programs = [stage_closed(functools.partial(run, *pair), avals_of(operands[1:])) for pair in zip(branches, firsts)]
    return layout, cond.with_programs(programs)(*operands)


@_with_error.register
def _scan(scan: Scan, operands: Sequence[Array], categories: Categories) -> _Outcome:
    body = _Checked.of(scan.body, categories)
    layout, passed = body.layout, body.layout.passed()
    if not scan.carry_count and not scan.reverse and scan.length:  # A carry would keep the examples from their lanes.
        results, stacked = cut(scan.with_programs([body.program])(*operands), body.result_count)
        return layout, results + first_failure(stacked)

    def step(*inputs: Array) -> list[Array]:
        consts, leaves, rest = cut(inputs, scan.const_count, len(passed))
        log = Log.of(layout, leaves)
        results = body.run(consts + rest, log)
        return log.leaves + results

    consts, rest = cut(scan.body.in_avals, scan.const_count)
    stepped = stage_closed(step, [*consts, *avals_of(passed), *rest])
    loop = replace(scan, body=stepped, carry_count=len(passed) + scan.carry_count)
    leaves, results = cut(loop(*operands[: scan.const_count], *passed, *operands[scan.const_count :]), len(passed))
    return layout, results + leaves


@_with_error.register
def _while(loop: While, operands: Sequence[Array], categories: Categories) -> _Outcome:
    """The outcome of the test is carried, so that the test's checks are logged and its effects are not repeated."""
    test, body = _Checked.of(loop.test, categories), _Checked.of(loop.body, categories)
    layout = Layout.joined([test.layout, body.layout])
    if not layout.sites:
        return layout, loop.with_programs([test.program, body.program])(*operands)
    consts, initial = cut(operands, loop.const_count)

    def tested(carries: list[Array], log: Log) -> list[Array]:
        return [*test.run(consts + carries, log), *carries, *log.leaves]

    def step(_goes_on: Array, *inputs: Array) -> list[Array]:
        carries, leaves = cut(inputs, len(initial))
        log = Log.of(layout, leaves)
        return tested(body.run(consts + carries, log, len(test.layout.sites)), log)

    start = tested(initial, Log.of(layout, layout.passed()))
    return layout, run_while(lambda goes_on, *_: goes_on, step, start, loop.checkpoints)[1:]
