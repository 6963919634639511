"""The older name of `jit` with shardings."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from gradix._base.config import config
from gradix._base.pytree import tree_map
from gradix._jit.arguments import NOTHING
from gradix._jit.jit import jit
from gradix._sharding.constraints import with_sharding_constraint
from gradix._sharding.shardings import PartitionSpec

__all__ = ["pjit"]


def pjit(
    fun: Callable[..., Any],
    in_shardings: Any = None,
    out_shardings: Any = NOTHING,
    static_argnums: Any = None,
    static_argnames: Any = None,
    donate_argnums: Any = None,
    donate_argnames: Any = None,
    keep_unused: bool = False,
    device: Any = None,
    backend: str | None = None,
    inline: bool = False,
    compiler_options: Any = None,
) -> Any:
    """`jit` with positional options. While a mesh is in scope, None in `out_shardings` means replicated."""
    options = {name: value for name, value in locals().items() if name != "fun" and value is not NOTHING}
    if out_shardings is NOTHING:
        return jit(fun, **options)
    unspecified = tree_map(lambda s: PartitionSpec() if s is None else None, out_shardings, is_leaf=lambda s: s is None)

    @functools.wraps(fun)
    def replicating(*args: Any, **kwargs: Any) -> Any:
        result = fun(*args, **kwargs)
        return result if config.mesh is None else with_sharding_constraint(result, unspecified)

    return jit(replicating, **options)
