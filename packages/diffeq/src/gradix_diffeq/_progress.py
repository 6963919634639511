"""Progress meters. Compiled code holds only a display's number, and calls back when it has news."""

from __future__ import annotations

import itertools
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

import gradix as gx
import gradix.numpy as gnp
from gradix import Array, lax
from gradix.experimental import io_callback
from gradix.struct import Module


class AbstractProgressMeter(Module):
    """Shows how far a solve has come."""

    def __class_getitem__(cls, state: Any) -> Any:
        """`AbstractProgressMeter[T]` documents the type of the state, and is the same class."""
        return cls

    @abstractmethod
    def init(self) -> Any:
        """Opens a display before the first step, and returns its state, a pytree of arrays."""

    @abstractmethod
    def step(self, state: Any, progress: Any) -> Any:
        """Returns the state after a step that has reached the fraction `progress` of the interval."""

    @abstractmethod
    def close(self, state: Any) -> None:
        """Closes the display after the last step."""


class NoProgressMeter(AbstractProgressMeter):
    """Shows nothing."""

    def init(self) -> None:
        return None

    def step(self, state: None, progress: Any) -> None:
        return None

    def close(self, state: None) -> None:
        pass


class TextProgressMeter(AbstractProgressMeter):
    """Prints a percentage whenever progress has grown by more than `minimum_increase`."""

    minimum_increase: Any = 0.02

    def init(self) -> tuple[Array, Array]:
        return _open(_Lines), gnp.zeros((), gnp.float32)

    def step(self, state: tuple[Array, Array], progress: Any) -> tuple[Array, Array]:
        display, shown = state
        progress = _fraction(progress)
        is_due = progress - shown > self.minimum_increase
        _show_if(is_due, display, progress)
        return display, gnp.where(is_due, progress, shown)

    def close(self, state: tuple[Array, Array]) -> None:
        gx.debug.callback(_close, state[0])


class TqdmProgressMeter(AbstractProgressMeter):
    """Draws a bar with `tqdm`, and refreshes it every `refresh_steps` steps."""

    refresh_steps: int = 20

    def __check_init__(self) -> None:
        if self.refresh_steps < 1:
            raise ValueError(f"TqdmProgressMeter: `refresh_steps` must be at least 1, but got {self.refresh_steps}.")

    def init(self) -> tuple[Array, Array]:
        return _open(_Bar), gnp.zeros((), gnp.int32)

    def step(self, state: tuple[Array, Array], progress: Any) -> tuple[Array, Array]:
        display, steps = state
        _show_if(steps % self.refresh_steps == 0, display, _fraction(progress))
        return display, steps + 1

    def close(self, state: tuple[Array, Array]) -> None:
        gx.debug.callback(_close, state[0])


class _Display(Protocol):
    def show(self, progress: float) -> None: ...

    def close(self) -> None: ...


class _Lines:
    def __init__(self) -> None:
        self.show(0.0)

    def show(self, progress: float) -> None:
        print(f"{progress:.2%}")

    def close(self) -> None:
        pass


class _Bar:
    def __init__(self) -> None:
        from tqdm.auto import tqdm  # Slow to import, and seldom needed.

        self.bar = tqdm(total=100, bar_format="{percentage:.2f}%|{bar}| [{elapsed}<{remaining}]")

    def show(self, progress: float) -> None:
        self.bar.update(100 * progress - self.bar.n)

    def close(self) -> None:
        self.bar.close()


# Each open display with the most that it has shown. The members of a batch share a display, and a gradient repeats
# steps after it has closed, so news may be stale.
_displays: dict[int, tuple[_Display, float]] = {}
_numbers = itertools.count()


def _fraction(progress: Any) -> Array:
    return lax.stop_gradient(gnp.asarray(progress, gnp.float32))


def _open(make_display: Callable[[], _Display]) -> Array:
    def register() -> np.int32:
        number = next(_numbers)
        _displays[number] = make_display(), 0.0
        return np.int32(number)

    return io_callback(register, gx.ShapeDtypeStruct((), gnp.int32))


def _show_if(is_due: Array, number: Array, progress: Array) -> None:
    lax.cond(is_due, lambda: gx.debug.callback(_show, number, progress), lambda: None)


def _show(number: Any, progress: Any) -> None:
    display, shown = _displays.get(int(number), (None, 0.0))
    if display is not None and progress > shown:
        _displays[int(number)] = display, float(progress)
        display.show(float(progress))


def _close(number: Any) -> None:
    _show(number, 1.0)
    if entry := _displays.pop(int(number), None):
        entry[0].close()
