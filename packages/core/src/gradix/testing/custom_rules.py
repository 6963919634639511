"""Custom derivative rules that restate a function's own derivative, and so must change nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import gradix as gx


def with_custom_jvp(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f` under `custom_jvp`."""
    custom = gx.custom_jvp(f)
    custom.defjvp(lambda primals, tangents: gx.jvp(f, primals, tangents))
    return custom


def with_custom_vjp(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f` under `custom_vjp`, with its arguments as the residuals."""
    custom = gx.custom_vjp(f)
    custom.defvjp(
        lambda *primals: (f(*primals), primals), lambda primals, cotangents: gx.vjp(f, *primals)[1](cotangents)
    )
    return custom
