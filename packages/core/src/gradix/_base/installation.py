"""The packages of gradix that are installed, and the commands that install others.

gradix is not on PyPI, where its names may come to belong to anyone. So a command never gives pip a bare name, but
points to where this core came from.
"""

from __future__ import annotations

import os
import re
from typing import Any

from gradix._base.entry_points import metadata_folders
from gradix._base.version import __version__

# Each distribution's folder under packages/.
FOLDERS = {
    "gradix": "core",
    "gradix-cpu": "cpu-plugin",
    "gradix-cuda": "cuda-plugin",
    "gradix-diffeq": "diffeq",
    "gradix-nn": "nn",
}


def installed_versions() -> dict[str, str]:
    """Each is in the name of a `.dist-info` folder, so no file is read."""
    releases = [re.fullmatch(r"(gradix\w*)-(.+)\.dist-info", os.path.basename(path)) for path in metadata_folders()]
    found = {release[1].replace("_", "-"): release[2] for release in releases if release}
    return {name: version for name, version in found.items() if name in FOLDERS}


def require_one_version() -> None:
    """The packages are released together. If each matches core, any two match."""
    others = {name: found for name, found in installed_versions().items() if name != "gradix" and found != __version__}
    if others:
        names = " and ".join([f"{name} {version}" for name, version in sorted(others.items())])
        problem = f"gradix {__version__} cannot work with {names}: all of its packages must have one version."
        raise ImportError(f"{problem} {how_to_install(*sorted(others))}")


def how_to_install(*distributions: str, extra: str = "") -> str:
    """A sentence with the command that installs these packages of gradix, at this core's version."""
    import shlex

    origin = _origin()
    places = [_beside(origin, name) for name in distributions]
    is_known = all(places)
    if not is_known:
        places = [f"./packages/{FOLDERS[name]}" for name in distributions]
    extras, flag = f"[{extra}]" if extra else "", ["-e"] if origin.get("dir_info", {}).get("editable") else []
    words = ["pip", "install"]
    for name, place in zip(distributions, places):
        words += [*flag, f"{name}{extras} @ {place}" if extra and "://" in place else f"{place}{extras}"]
    return f"Run `{shlex.join(words)}`{'' if is_known else f' in a checkout of gradix {__version__}'}."


def _origin() -> dict[str, Any]:
    """Where the installer found core, as PEP 610 has it recorded."""
    import json
    from importlib import metadata

    try:
        return json.loads(metadata.distribution("gradix").read_text("direct_url.json") or "{}")
    except (metadata.PackageNotFoundError, ValueError):
        return {}


def _beside(origin: dict[str, Any], name: str) -> str:
    """The path or URL of a distribution in the commit, checkout or folder of wheels that held core, or nothing."""
    from urllib.parse import unquote

    url, folder = origin.get("url", ""), FOLDERS[name]
    if commit := origin.get("vcs_info"):
        return f"{commit['vcs']}+{url}@{commit['commit_id']}#subdirectory=packages/{folder}"
    if not url.startswith("file:///"):
        return ""
    parent, own = os.path.split(unquote(url.removeprefix("file://")).rstrip("/"))
    sibling = folder if "dir_info" in origin else re.sub("^gradix", name.replace("-", "_"), own)
    path = os.path.join(parent, sibling)
    return path if os.path.exists(path) else ""
