"""Functions from the number of steps taken to a value, such as a learning rate."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gradix import numpy as gnp
from gradix_nn.optim._base import Scalar, Schedule


def _check_positive(schedule: str, name: str, steps: int) -> None:
    if not steps > 0:
        raise ValueError(f"{schedule} needs a positive `{name}`, but got {steps}.")


def _progress(count: Scalar, steps: int) -> Scalar:
    return gnp.clip(count, 0, steps) / steps


def _half_cosine(progress: Scalar) -> Scalar:
    """From 1 down to 0."""
    return 0.5 * (1 + gnp.cos(gnp.pi * progress))


def constant_schedule(value: Scalar) -> Schedule:
    """Always `value`."""
    return lambda count: value


def polynomial_schedule(
    init_value: Scalar, end_value: Scalar, power: Scalar, transition_steps: int, transition_begin: int = 0
) -> Schedule:
    """From `init_value` to `end_value` as `(1 - progress)**power`. Without steps it stays at `init_value`."""
    if transition_steps <= 0:
        return constant_schedule(init_value)
    begin = max(transition_begin, 0)
    return lambda count: (
        (init_value - end_value) * (1 - _progress(count - begin, transition_steps)) ** power + end_value
    )


def linear_schedule(
    init_value: Scalar, end_value: Scalar, transition_steps: int, transition_begin: int = 0
) -> Schedule:
    """A straight line from `init_value` to `end_value`, which starts at the step `transition_begin`."""
    return polynomial_schedule(init_value, end_value, 1, transition_steps, transition_begin)


def exponential_decay(
    init_value: Scalar,
    transition_steps: int,
    decay_rate: float,
    transition_begin: int = 0,
    staircase: bool = False,
    end_value: Scalar | None = None,
) -> Schedule:
    """Multiplies by `decay_rate` every `transition_steps`, smoothly or as a `staircase`, until it meets `end_value`."""
    if transition_steps <= 0 or decay_rate == 0:
        return constant_schedule(init_value)

    def schedule(count: Scalar) -> Scalar:
        periods = gnp.maximum(count - max(transition_begin, 0), 0) / transition_steps
        value = init_value * gnp.power(decay_rate, gnp.floor(periods) if staircase else periods)
        return value if end_value is None else (gnp.maximum if decay_rate < 1 else gnp.minimum)(value, end_value)

    return schedule


def cosine_decay_schedule(
    init_value: Scalar, decay_steps: int, alpha: Scalar = 0.0, exponent: Scalar = 1.0
) -> Schedule:
    """From `init_value` to `alpha * init_value` along half a cosine, raised to `exponent`."""
    _check_positive("cosine_decay_schedule", "decay_steps", decay_steps)
    steps: Any = float(decay_steps)  # It may be too large for int32.
    return lambda count: init_value * ((1 - alpha) * _half_cosine(_progress(count, steps)) ** exponent + alpha)


def join_schedules(schedules: Sequence[Schedule], boundaries: Sequence[int]) -> Schedule:
    """One schedule after another. Each takes over at its boundary, and counts from there."""

    def schedule(count: Scalar) -> Scalar:
        value = schedules[0](count)
        for boundary, later in zip(boundaries, schedules[1:]):
            value = gnp.where(count < boundary, value, later(count - boundary))
        return value

    return schedule


def _levels(init_value: Scalar, boundaries_and_scales: Mapping[int, float] | None) -> tuple[list[int], list[Scalar]]:
    """The boundaries in order, and the value before the first and after each."""
    pairs = sorted((boundaries_and_scales or {}).items())
    if any(scale < 0 for _, scale in pairs):
        raise ValueError(f"The scales of a piecewise schedule cannot be negative, but got {boundaries_and_scales}.")
    levels = itertools.accumulate([scale for _, scale in pairs], lambda x, scale: x * scale, initial=1.0 * init_value)
    return [boundary for boundary, _ in pairs], list(levels)


def piecewise_constant_schedule(
    init_value: Scalar, boundaries_and_scales: Mapping[int, float] | None = None
) -> Schedule:
    """Starts at `init_value`, and is multiplied by each scale from the step that is its key."""
    boundaries, levels = _levels(init_value, boundaries_and_scales)
    return join_schedules(list(map(constant_schedule, levels)), boundaries)


def piecewise_interpolate_schedule(
    interpolate_type: str, init_value: Scalar, boundaries_and_scales: Mapping[int, float] | None = None
) -> Schedule:
    """Passes through the levels of `piecewise_constant_schedule` at its boundaries, by "linear" or "cosine" arcs."""
    if interpolate_type not in ("linear", "cosine"):
        raise ValueError(f"`interpolate_type` must be 'linear' or 'cosine', but got {interpolate_type!r}.")
    boundaries, levels = _levels(init_value, boundaries_and_scales)

    def arc(start: Scalar, end: Scalar, steps: int) -> Schedule:
        if interpolate_type == "linear":
            return linear_schedule(start, end, steps)
        return lambda count: end + (start - end) * _half_cosine(_progress(count, max(steps, 1)))

    lengths = [end - start for start, end in itertools.pairwise([0, *boundaries])]
    return join_schedules([*map(arc, levels, levels[1:], lengths), constant_schedule(levels[-1])], boundaries)


def cosine_onecycle_schedule(
    transition_steps: int,
    peak_value: float,
    pct_start: float = 0.3,
    div_factor: float = 25.0,
    final_div_factor: float = 1e4,
) -> Schedule:
    """Rises from `peak_value / div_factor` to the peak, and falls to `final_div_factor` times less than the start."""
    _check_positive("cosine_onecycle_schedule", "transition_steps", transition_steps)
    scales = {int(pct_start * transition_steps): div_factor, int(transition_steps): 1 / (div_factor * final_div_factor)}
    return piecewise_interpolate_schedule("cosine", peak_value / div_factor, scales)


def linear_onecycle_schedule(
    transition_steps: int,
    peak_value: float,
    pct_start: float = 0.3,
    pct_final: float = 0.85,
    div_factor: float = 25.0,
    final_div_factor: float = 1e4,
) -> Schedule:
    """Like `cosine_onecycle_schedule` in straight lines, and back at the starting value by `pct_final`."""
    _check_positive("linear_onecycle_schedule", "transition_steps", transition_steps)
    boundaries = int(pct_start * transition_steps), int(pct_final * transition_steps), transition_steps
    scales = dict(zip(boundaries, (div_factor, 1 / div_factor, 1 / final_div_factor)))
    return piecewise_interpolate_schedule("linear", peak_value / div_factor, scales)


def warmup_constant_schedule(init_value: Scalar, peak_value: Scalar, warmup_steps: int) -> Schedule:
    """Rises in a straight line to `peak_value`, and stays there."""
    return linear_schedule(init_value, peak_value, warmup_steps)


def warmup_cosine_decay_schedule(
    init_value: Scalar,
    peak_value: Scalar,
    warmup_steps: int,
    decay_steps: int,
    end_value: Scalar = 0.0,
    exponent: Scalar = 1.0,
) -> Schedule:
    """Rises in a straight line, and falls along a cosine to `end_value`. `decay_steps` includes the warm-up."""
    _check_positive("warmup_cosine_decay_schedule", "decay_steps - warmup_steps", decay_steps - warmup_steps)
    fall = cosine_decay_schedule(peak_value - end_value, decay_steps - warmup_steps, exponent=exponent)
    rise = linear_schedule(init_value, peak_value, warmup_steps)
    return join_schedules([rise, lambda count: end_value + fall(count)], [warmup_steps])


def warmup_exponential_decay_schedule(
    init_value: Scalar,
    peak_value: Scalar,
    warmup_steps: int,
    transition_steps: int,
    decay_rate: float,
    transition_begin: int = 0,
    staircase: bool = False,
    end_value: Scalar | None = None,
) -> Schedule:
    """Rises in a straight line to `peak_value`, and then follows `exponential_decay`."""
    fall = exponential_decay(peak_value, transition_steps, decay_rate, transition_begin, staircase, end_value)
    return join_schedules([linear_schedule(init_value, peak_value, warmup_steps), fall], [warmup_steps])


def sgdr_schedule(cosine_kwargs: Iterable[Mapping[str, Any]]) -> Schedule:
    """Warm restarts: a `warmup_cosine_decay_schedule` for each set of arguments, in turn."""
    cycles = list(cosine_kwargs)
    ends = list(itertools.accumulate(cycle["decay_steps"] for cycle in cycles))
    return join_schedules([warmup_cosine_decay_schedule(**cycle) for cycle in cycles], ends[:-1])
