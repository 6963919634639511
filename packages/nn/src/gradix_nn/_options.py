"""Options that take one item or several, and keywords that only some functions take."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any


def as_tuple(value: Any) -> tuple[Any, ...]:
    """The items of an option that takes one or several. A string is one item, and None is none."""
    if value is None:
        return ()
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)


def accepted_keywords(function: Callable[..., Any], keywords: Mapping[str, Any], positional: int = 0) -> dict[str, Any]:
    """Those of the keywords that `function` can take after that many positional arguments."""
    if not keywords:
        return {}
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # A builtin without a signature.
        return {}
    filled = {each.name for each in parameters[:positional] if each.kind is each.POSITIONAL_OR_KEYWORD}
    named = {each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)}
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
    return {name: value for name, value in keywords.items() if name not in filled and (takes_any or name in named)}
