"""Finds the installed back ends."""

from __future__ import annotations

import functools
import os
import re
import threading
from collections.abc import Callable
from typing import Any

import pluggy

from gradix._base.config import config
from gradix._base.entry_points import entry_points
from gradix._base.installation import FOLDERS, how_to_install
from gradix._base.records import dataclass
from gradix.backend.interface import Backend

# Raised whenever `gradix.backend` changes in a way that breaks a plugin.
INTERFACE_VERSION = 1

_PROJECT = "gradix"
hookimpl = pluggy.HookimplMarker(_PROJECT)


@dataclass(frozen=True)
class BackendPlugin:
    """A back end on offer. `create` runs when it is first needed, and may raise if its device is missing."""

    platform: str
    interface_version: int
    create: Callable[[], Backend]
    priority: int = 0  # The default back end is the one of highest priority that starts.


class Hooks:
    """What a module named in the entry point group `gradix` may implement, marked with `hookimpl`."""

    @pluggy.HookspecMarker(_PROJECT)
    def gradix_backend(self) -> BackendPlugin | None:
        """Offers a back end."""


def _offers(module: Any, name: str) -> list[BackendPlugin]:
    """Each plugin is asked by itself, so that an exception is put down to the right one."""
    manager = pluggy.PluginManager(_PROJECT)
    manager.add_hookspecs(Hooks)
    manager.register(module, name)
    return manager.hook.gradix_backend()


class Registry:
    """Back ends by platform, and for those that cannot be used, the reason."""

    def __init__(self, loaders: dict[str, Callable[[], Any]]) -> None:
        self._failures: dict[str, str] = {}
        self._backends: dict[str, Backend] = {}
        self._lock = threading.RLock()
        offers: list[BackendPlugin] = []
        for name, load in loaders.items():
            try:
                offers += _offers(load(), name)
            except Exception as error:  # One broken plugin must not hide the others.
                self._failures[name] = f"its plugin failed to load: {type(error).__name__}: {error}"
        self._plugins: dict[str, BackendPlugin] = {}
        for plugin in sorted(offers, key=lambda plugin: -plugin.priority):
            self._plugins.setdefault(plugin.platform, plugin)

    @property
    def has_started(self) -> bool:
        return bool(self._backends)

    def first_available(self, platforms: list[str]) -> Backend:
        """The first of `platforms` that starts; with none named, the best that does."""
        candidates = platforms or [*self._plugins, *self._failures]
        for platform in candidates:
            if backend := self._backends.get(platform) or self._start(platform):
                return backend
        if not candidates:
            raise RuntimeError(f"gradix has no back end to compile for. {how_to_install('gradix-cpu')}")
        reasons = [f"The back end {name!r} is unavailable: {self._failure(name)}" for name in dict.fromkeys(candidates)]
        if not platforms and "cpu" not in candidates:
            reasons.append(f"To run on the CPU instead, add its plugin. {how_to_install('gradix-cpu')}")
        raise RuntimeError("\n".join(reasons))

    def available(self, platforms: list[str]) -> list[Backend]:
        """Those of `platforms` that start; with none named, all that do."""
        return [backend for name in platforms or self._plugins if (backend := self._start(name))]

    def survey(self) -> dict[str, Backend | str]:
        """For every plugin, its back end or the reason why that cannot be used."""
        return {name: self._start(name) or self._failure(name) for name in [*self._plugins, *self._failures]}

    def _failure(self, platform: str) -> str:
        if platform in self._failures:
            return self._failures[platform]
        installed = ", ".join(self._plugins) or "none"
        advice = f" {how_to_install(f'gradix-{platform}')}" if f"gradix-{platform}" in FOLDERS else ""
        return f"no plugin offers it (installed: {installed}).{advice}"

    def _start(self, platform: str) -> Backend | None:
        if self._is_untried(platform):  # Later calls take no lock, which a fork could leave held for ever.
            with self._lock:
                if self._is_untried(platform):
                    self._create(self._plugins[platform])
        return self._backends.get(platform)

    def _is_untried(self, platform: str) -> bool:
        return platform not in self._backends and platform not in self._failures and platform in self._plugins

    def _create(self, plugin: BackendPlugin) -> None:
        if plugin.interface_version != INTERFACE_VERSION:
            self._failures[plugin.platform] = (
                f"its plugin needs version {plugin.interface_version} of the back-end interface, but this gradix "
                f"has version {INTERFACE_VERSION}. Install a release of the plugin that was made for it."
            )
            return
        try:
            self._backends[plugin.platform] = plugin.create()
        except Exception as error:
            self._failures[plugin.platform] = f"it failed to start: {type(error).__name__}: {error}"


_registries: list[Registry] = []


def _installed() -> Registry:
    """Threads that get here together may each make one, but all use the first, so no back end starts twice."""
    if not _registries:
        _registries.append(Registry({entry.name: entry.load for entry in entry_points(_PROJECT)}))
    return _registries[0]


@functools.lru_cache(64)
def _platform_names(text: str | None) -> list[str]:
    names = (name.strip() for name in (text or "").split(","))
    return ["cuda" if name == "gpu" else name for name in names if name]


def survey() -> dict[str, Backend | str]:
    """For every installed plugin, its back end or the reason why that cannot be used."""
    return _installed().survey()


def has_started() -> bool:
    """Whether some back end has already settled on its devices and threads."""
    return _installed().has_started


def cpu_device_count() -> int:
    """The option `num_cpu_devices`, or else the number that scripts written for XLA put in its flags."""
    return config.num_cpu_devices or _forced_device_count(os.environ.get("XLA_FLAGS", ""))


@functools.lru_cache(8)
def _forced_device_count(flags: str) -> int:
    return int([1, *re.findall(r"--xla_force_host_platform_device_count=0*([1-9]\d*)", flags)][-1])


def is_only_backend(backend: Backend) -> bool:
    return _installed().available(_platform_names(config.platforms)) == [backend]


def get_backend(platform: str | None = None) -> Backend:
    """The back end for `platform`, or the first available of `config.platforms`, or the best installed."""
    return _installed().first_available(_platform_names(platform or config.platforms))
