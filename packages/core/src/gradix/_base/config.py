"""Options, set by environment variable, for the process, or for a block in one thread."""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
from collections.abc import Iterator
from typing import Any

from gradix._base.records import dataclass

_BOOLEAN_WORDS = {
    **dict.fromkeys(("1", "true", "t", "yes", "y", "on"), True),
    **dict.fromkeys(("", "0", "false", "f", "no", "n", "off"), False),
}


@dataclass(frozen=True)
class Option:
    default: Any
    choices: tuple[Any, ...] | None = None
    affects_tracing: bool = False


# The names of each level of `lax.Precision`.
PRECISIONS = ("default", "fastest", "bfloat16"), ("high", "bfloat16_3x", "tensorfloat32"), ("highest", "float32")
OPTIONS = {
    "enable_x64": Option(False, (False, True), affects_tracing=True),
    "disable_jit": Option(False, (False, True), affects_tracing=True),
    "numpy_dtype_promotion": Option("standard", ("standard", "strict"), affects_tracing=True),
    "numpy_rank_promotion": Option("allow", ("allow", "warn", "raise"), affects_tracing=True),
    "default_matmul_precision": Option(None, (None, *itertools.chain(*PRECISIONS)), affects_tracing=True),
    "enable_checks": Option(False, (False, True)),  # Runs the IR verifier after every pass.
    "log_compiles": Option(False, (False, True)),
    "explain_cache_misses": Option(False, (False, True)),
    "debug_nans": Option(False, (False, True), affects_tracing=True),  # So that no call takes a shortcut past them.
    "debug_infs": Option(False, (False, True), affects_tracing=True),
    "traceback_filtering": Option("auto", ("auto", "off", "remove_frames", "quiet_remove_frames", "tracebackhide")),
    # Programs name these to be sure of their random streams. There is only one kind.
    "default_prng_impl": Option("threefry2x32", ("threefry2x32",)),
    "threefry_partitionable": Option(True, (True,)),
    "legacy_prng_key": Option("allow", ("allow",)),
    "transfer_guard": Option("allow", ("allow",)),
    "cpu_enable_async_dispatch": Option(False, (False, True)),  # A permission: a call on the CPU is always finished.
    # Code that is dearer or larger than these is to be cached on disk. All code is.
    "persistent_cache_min_compile_time_secs": Option(0),
    "persistent_cache_min_entry_size_bytes": Option(0),
    # These two count as tracing options so that each device has its own compiled calls.
    "platforms": Option(None, affects_tracing=True),
    "default_device": Option(None, affects_tracing=True),
    "num_cpu_devices": Option(None),
    "mesh": Option(None, affects_tracing=True),  # Set by `set_mesh`, and by whatever changes the types of its axes.
    "checked_axes": Option((), affects_tracing=True),  # The manual axes of the enclosing `shard_map(check_vma=True)`s.
    "use_shardy_partitioner": Option(True, (False, True), affects_tracing=True),  # See `custom_partitioning`.
    "cache_dir": Option(None),
    "enable_compilation_cache": Option(True, (False, True)),
    "write_reproducers": Option(True, (False, True)),
}
_SYNONYMS = {"platform_name": "platforms", "compilation_cache_dir": "cache_dir"}

# Empty until a default device is first chosen or an array is first placed. Till then, hot paths ignore devices.
PLACING: set[str] = set()
WATCHING: set[str] = set()  # Likewise, until `debug_nans` or `debug_infs` is first set.


def _checked(name: str, value: Any, source: str) -> Any:
    if name == "default_device":
        PLACING.add(name)
    if name in ("debug_nans", "debug_infs") and value:
        WATCHING.add(name)
    if name == "num_cpu_devices" and value is not None:
        if not str(value).removeprefix("-").isdigit() or int(value) < -1 or not int(value):
            raise ValueError(f"{source} must be a positive integer, but got {value!r}.")
        return None if int(value) == -1 else int(value)
    choices = OPTIONS[name].choices
    if choices is None:
        return value
    if value not in choices:
        raise ValueError(f"{source} must be one of {', '.join(map(repr, choices))}, but got {value!r}.")
    return choices[choices.index(value)]


def _spellings(name: str) -> list[str]:
    """The names that an option also has with a prefix, in the order in which their variables count."""
    names = [name, *[synonym for synonym, meant in _SYNONYMS.items() if meant == name]]
    return [prefix + short for prefix in ("gradix_", "jax_") for short in names]


def _initial(name: str) -> Any:
    default = OPTIONS[name].default
    for variable in map(str.upper, _spellings(name)):
        text = os.environ.get(variable)
        if text is not None:
            value = _BOOLEAN_WORDS.get(text.lower(), text) if isinstance(default, bool) else text
            return _checked(name, value, f"The environment variable {variable}")
    return default


def _option_name(name: str) -> str:
    short = name.removeprefix("jax_").removeprefix("gradix_")
    short = _SYNONYMS.get(short, short)
    if short not in OPTIONS:
        import difflib  # Only a mistake pays for loading it.

        guess = "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(short, OPTIONS, 1, 0.8))
        raise AttributeError(f"Unrecognized config option: {name}.{guess} The options are {', '.join(OPTIONS)}.")
    return short


class Config(threading.local):
    """The options. Process-wide values are class attributes; a thread's overrides shadow them."""

    enable_x64: bool
    disable_jit: bool
    numpy_dtype_promotion: str
    numpy_rank_promotion: str
    default_matmul_precision: str | None
    enable_checks: bool
    log_compiles: bool
    explain_cache_misses: bool
    debug_nans: bool
    debug_infs: bool
    traceback_filtering: str
    platforms: str | None
    default_device: Any  # A `Device`, the name of a platform, or None.
    num_cpu_devices: int | None
    mesh: Any  # A `Mesh`, an `AbstractMesh` or None.
    checked_axes: tuple[Any, ...]
    use_shardy_partitioner: bool
    cache_dir: str | None
    enable_compilation_cache: bool
    write_reproducers: bool
    # `tracing_key()` in one read, for the call path; None while this thread overrides an option.
    process_key: tuple[Any, ...] | None

    @property
    def x64_enabled(self) -> bool:
        return self.enable_x64

    @property
    def values(self) -> dict[str, Any]:
        """Every option's value in this thread, by JAX's name for it."""
        return {f"jax_{name}": getattr(self, name) for name in OPTIONS}

    def update(self, name: str, value: Any) -> None:
        """Sets an option for the process. Its name may start with `gradix_` or `jax_`."""
        short = _option_name(name)
        setattr(Config, short, _checked(short, value, f"The option {name}"))
        _refresh_process_key()

    def read(self, name: str) -> Any:
        """The value of an option in this thread."""
        return getattr(self, _option_name(name))

    @contextlib.contextmanager
    def override(self, name: str, value: Any) -> Iterator[None]:
        """Sets an option in this thread for the length of a `with` block."""
        short = _option_name(name)
        overrides = self.__dict__
        previous = {short: overrides[short]} if short in overrides else {}
        overrides.update({short: _checked(short, value, f"The option {name}"), "process_key": None})
        try:
            yield
        finally:
            overrides.pop(short, None)
            overrides.update(previous)
            self._note_overrides()

    def _note_overrides(self) -> None:
        self.__dict__["process_key"] = None
        if len(self.__dict__) == 1:
            del self.__dict__["process_key"]

    def swap(self, name: str, value: Any) -> Any:
        """Overrides an option in this thread until the next swap, or with None stops. Gives the old override."""
        previous = self.__dict__.pop(name, None)
        self.__dict__.update({} if value is None else {name: value})
        self._note_overrides()
        return previous

    def tracing_key(self) -> tuple[Any, ...]:
        """The options on which a traced program depends."""
        return self.process_key or tuple([getattr(self, name) for name in TRACING_OPTIONS])


def _refresh_process_key() -> None:
    key = tuple([getattr(Config, name) for name in TRACING_OPTIONS])
    Config.process_key = _process_keys.setdefault(key, key)


_process_keys: dict[tuple[Any, ...], tuple[Any, ...]] = {}  # Equal keys are one object.
TRACING_OPTIONS = [name for name, option in OPTIONS.items() if option.affects_tracing]
for _name in OPTIONS:
    setattr(Config, _name, _initial(_name))
    for _spelling in _spellings(_name):
        setattr(Config, _spelling, property(lambda self, name=_name: getattr(self, name)))  # type: ignore[misc]
_refresh_process_key()

config = Config()
