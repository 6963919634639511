"""Lists divided by flags, which is how transformations say what is batched, unknown or nonzero."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeAlias, TypeVar

T = TypeVar("T")
Flags: TypeAlias = tuple[bool, ...]


def as_flags(flags: Iterable[bool] | None, count: int) -> Flags:
    """None stands for `count` false flags."""
    return (False,) * count if flags is None else tuple(flags)


def partition(items: Iterable[T], flags: Iterable[bool]) -> tuple[list[T], list[T]]:
    """The items whose flag is false, and those whose flag is true."""
    parts: tuple[list[T], list[T]] = [], []
    for item, flag in zip(items, flags, strict=True):
        parts[flag].append(item)
    return parts


def merge(flags: Iterable[bool], false: Iterable[T], true: Iterable[T]) -> list[T]:
    """The inverse of `partition`."""
    sources = iter(false), iter(true)
    return [next(sources[flag]) for flag in flags]


def presence(items: Sequence[object]) -> Flags:
    return tuple([item is not None for item in items])


def present(items: Iterable[T | None]) -> list[T]:
    return [item for item in items if item is not None]


def spread(flags: Iterable[bool], items: Iterable[T]) -> list[T | None]:
    """The inverse of `presence` and `present`. It takes from an iterator only the items that it needs."""
    source = iter(items)
    return [next(source) if flag else None for flag in flags]
