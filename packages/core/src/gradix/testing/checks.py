"""Which properties are checked on which variants of a seed's program, and the report of a failure."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Collection
from dataclasses import dataclass

from gradix._base.config import config
from gradix.testing.generator import generate
from gradix.testing.meshes import sharded
from gradix.testing.program import Program
from gradix.testing.properties import (
    matches_differences,
    matches_eagerly,
    matches_evaluator,
    matches_python_loops,
    matches_unsharded,
    survives_donation,
    transposes,
)
from gradix.testing.shrinker import shrink
from gradix.testing.variants import batched, forward, has_forward_mode, reverse

MAX_PYTHON_STEPS = 6_000


def _loopable(program: Program | None) -> Program | None:
    return program if program and program.steps <= MAX_PYTHON_STEPS else None


def _with_jvp(program: Program | None, *, x64: bool = False) -> Program | None:
    return program if program and has_forward_mode(program) and (program.x64 or not x64) else None


@dataclass(frozen=True)
class Check:
    """A property of a variant of the program, on the seeds in `turn`. A variant of None does not apply."""

    holds: Callable[[Program], None]
    variant: Callable[[Program], Program | None] = lambda program: program
    turn: int | None = None  # The costly checks take turns: each seed has one of the TURNS.

    def error(self, program: Program) -> Exception | None:
        subject = self.variant(program)
        if subject is not None:
            with (
                config.override("enable_x64", program.x64),
                config.override("enable_checks", True),
                config.override("write_reproducers", False),  # The tester does its own shrinking.
                config.override("default_matmul_precision", "highest"),  # The error bounds do not allow for TF32.
            ):
                try:
                    self.holds(subject)
                except Exception as error:
                    return error
        return None


TURNS = 5
CHECKS = {
    "loops": Check(matches_python_loops, _loopable),
    "jvp": Check(matches_differences, lambda p: _with_jvp(p, x64=True)),
    "vjp": Check(transposes, _with_jvp),
    "loops-vjp": Check(matches_python_loops, lambda p: _loopable(reverse(p))),
    "jit": Check(matches_evaluator),
    "jit-vjp": Check(matches_evaluator, reverse),
    "vmap": Check(matches_python_loops, batched, turn=0),
    "jit-vmap": Check(matches_evaluator, batched, turn=0),
    "vmap-vjp": Check(matches_python_loops, lambda p: batched(reverse(p)), turn=1),
    "jit-vmap-vjp": Check(matches_evaluator, lambda p: batched(reverse(p)), turn=1),
    "jit-jvp": Check(matches_evaluator, forward, turn=2),
    "donate": Check(survives_donation, turn=2),
    "eager": Check(matches_eagerly, turn=3),
    "jvp-vjp": Check(matches_differences, lambda p: _loopable(_with_jvp(reverse(p), x64=True)), turn=3),
    "vjp-vjp": Check(transposes, lambda p: _loopable(_with_jvp(reverse(p))), turn=3),
    "jit-vjp-vmap": Check(matches_evaluator, lambda p: reverse(b) if (b := batched(p)) else None, turn=4),
    "sharded": Check(matches_unsharded, sharded, turn=4),
    "sharded-vjp": Check(matches_unsharded, lambda p: sharded(reverse(p)), turn=2),
    "sharded-vmap": Check(matches_unsharded, lambda p: sharded(batched(p)), turn=0),
    "sharded-eager": Check(matches_unsharded, lambda p: sharded(p, jit=False), turn=3),
}


class ProgramFailure(AssertionError):
    """A random program broke a property. The message holds the seed and the smallest such program found."""


def _kind(error: Exception | None) -> object:
    """What must stay the same while a program shrinks, so that it does not slip to another fault."""
    if error is None or isinstance(error, AssertionError):
        return type(error)
    raised_at = traceback.extract_tb(error.__traceback__)[-1]
    return type(error), raised_at.filename, raised_at.name


def _failure(name: str, program: Program, error: Exception, short: bool) -> ProgramFailure:
    check = CHECKS[name]
    small = shrink(program, lambda candidate: _kind(check.error(candidate)) == _kind(error))
    error = check.error(small) or error
    summary = (check.holds.__doc__ or "").partition("\n")[0]
    failure = ProgramFailure(
        f"Seed {program.seed} fails the check {name}: {summary}\n{type(error).__name__}: {error}\n\n"
        f"{(check.variant(small) or small).script()}\n"
        f"To run it again: python -m gradix.testing --seeds {program.seed} --checks {name}{' --short' * short}"
    )
    failure.__cause__ = error
    return failure


def check_seed(seed: int, names: Collection[str] = CHECKS, *, short: bool = False) -> None:
    """Runs the named checks on the program of `seed`, and raises `ProgramFailure` at the first that fails."""
    program = generate(seed, short=short)
    for name in names:
        check = CHECKS[name]
        if check.turn in (None, seed % TURNS) and (error := check.error(program)):
            raise _failure(name, program, error, short)
