"""MkDocs hooks: an API reference from the docstrings, and links that work both in the repository and on the site.

The reference inspects live objects, since many functions are rows of tables or are wrapped as they are defined.
"""

import ast
import html
import importlib
import inspect
import logging
import pkgutil
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

PACKAGES = "gradix", "gradix_nn", "gradix_diffeq"
# Public in name, but reached through the package above them.
INTERNAL = re.compile(r"\._|^gradix\.backend\.|^gradix\.struct\.nn$|^gradix\.testing\.(?!conformance$)")
CODE = re.compile(r"(`+[^`]+`+|^    .*$)", re.MULTILINE)

log = logging.getLogger("mkdocs.hooks.manual")


def public_modules(name: str) -> Iterator[ModuleType]:
    module = importlib.import_module(name)
    yield module
    for child in pkgutil.iter_modules(vars(module).get("__path__", []), f"{name}."):
        if not INTERNAL.search(child.name):
            yield from public_modules(child.name)


def public_names(module: ModuleType) -> list[str]:
    """As type checkers have it: `__all__`, or else all but what is imported without `as`."""
    if "__all__" in vars(module):
        return sorted(module.__all__)
    imports = [node for node in ast.walk(ast.parse(inspect.getsource(module))) if isinstance(node, ast.alias)]
    used = {node.name for node in imports if not node.asname} - {node.asname for node in imports}
    return [name for name in dir(module) if not name.startswith("_") and name not in used]


def prose(value: Any) -> str:
    """A docstring as Markdown. Outside code, angle brackets are text."""
    parts = CODE.split(inspect.getdoc(value) or "")
    return "".join(part if k % 2 else html.escape(part, quote=False) for k, part in enumerate(parts))


def signature(name: str, value: Any) -> str:
    try:
        text = str(inspect.signature(value))
    except (TypeError, ValueError):  # A constant, a property or a built-in.
        return ""
    text = re.sub(r"""(: |-> )(['"])(.*?)\2""", r"\1\3", text)  # Postponed annotations are strings.
    text = re.sub(r"<(?:function |class ')?([\w.]+)[^<>]*>", r"\1", text)
    return f"```python\n{name}{text}\n```"


def entry(name: str, value: Any) -> Iterator[str]:
    yield f"## `{name}`"
    if not callable(value):
        return
    yield from (signature(name, value), prose(value))
    if inspect.isclass(value) and value.__module__.startswith(PACKAGES):
        for attribute in vars(value):
            member = inspect.getattr_static(value, attribute)
            if not attribute.startswith("_") and (inspect.isroutine(member) or isinstance(member, property)):
                member = member if isinstance(member, property) else getattr(value, attribute)  # It may load only now.
                yield from (signature(f"{name}.{attribute}", member) or f"`{name}.{attribute}`", prose(member))


def reference(module: ModuleType) -> str:
    members = {name: getattr(module, name) for name in public_names(module)}
    parts = [part for name, value in members.items() if not inspect.ismodule(value) for part in entry(name, value)]
    return "\n\n".join([f"# {module.__name__}", prose(module), *parts])


def on_files(files: Files, config: MkDocsConfig) -> None:
    modules = [module for package in PACKAGES for module in public_modules(package)]
    pages = {module.__name__: f"api/{module.__name__}.md" for module in modules}
    for module in modules:
        files.append(File.generated(config, pages[module.__name__], content=reference(module)))
    config.nav.append({"API reference": [{name: page} for name, page in pages.items()]})


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """The site holds only docs/, so a link to another file of the repository becomes that file's path."""

    def as_path(link: re.Match[str]) -> str:
        text, path = link.groups()
        if not (Path(config.docs_dir).parent / path).exists():
            log.warning("%s links to %s, which does not exist.", page.file.src_uri, path)
        return f"`{path}`" if path.endswith(text.strip("`")) else f"{text} (`{path}`)"

    return re.sub(r"\[([^\]]+)\]\(\.\./([^)#]+)[^)]*\)", as_path, markdown)
