"""`shard_map` under its former name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import gradix


def shard_map(f: Callable[..., Any], mesh: Any, in_specs: Any, out_specs: Any, check_rep: bool = True) -> Any:
    """`gradix.shard_map`, whose `check_vma` was called `check_rep`."""
    return gradix.shard_map(f, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=check_rep)
