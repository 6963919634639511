"""Editors read restated signatures for the methods of arrays and for families of functions. They are the real ones."""

import ast
import importlib
import inspect
from pathlib import Path

import gradix as gx

ROOT = Path(gx.__file__).parent


def parameters(function, skipped=0):
    """The name, kind and default of each. `out_sharding` may be added by a decorator, which no checker can follow."""
    listed = list(inspect.signature(function).parameters.values())[skipped:]
    return [(p.name, p.kind, p.default) for p in listed if p.name != "out_sharding"]


def declared_methods():
    scope = {}
    exec("from __future__ import annotations\n" + (ROOT / "numpy/_method_types.pyi").read_text("utf-8"), scope)
    return vars(scope["ArrayMethods"])


def test_editors_see_the_parameters_that_the_methods_of_arrays_have():
    for name, declared in declared_methods().items():
        if name[0] != "_" and name not in ("item", "tolist"):  # Those are NumPy's.
            assert parameters(declared, 1) == parameters(getattr(gx.Array, name), 1), name


def test_editors_see_every_operator_of_arrays():
    """`__getattr__` stands in for other members, but not for these."""
    source = (ROOT / "_tracing/array.py").read_text("utf-8")
    operators = {name for name in vars(gx.Array) if name[:2] == "__" and callable(getattr(gx.Array, name))}
    assert {name for name in operators - declared_methods().keys() if f"def {name}(" not in source} == {"__setitem__"}


def families(path):
    """Each name that a module assigns from a function that returns `signatures.X`, with that X."""
    body = ast.parse(path.read_text("utf-8")).body
    returns = {node.name: node.returns for node in body if isinstance(node, ast.FunctionDef)}
    for node in body:
        if isinstance(node, ast.Assign):
            called = [returns.get(part.id) for part in ast.walk(node.value) if isinstance(part, ast.Name)]
            for annotation in (each for each in called if each and "signatures." in ast.unparse(each)):
                protocols = [part.attr for part in ast.walk(annotation) if isinstance(part, ast.Attribute)]
                names = [part.id for part in ast.walk(node.targets[0]) if isinstance(part, ast.Name)]
                yield from zip(names, protocols, strict=True)


def test_editors_see_the_parameters_that_families_of_functions_have():
    checked = set()
    for path in (ROOT / "ops.py", *ROOT.glob("numpy/*.py"), *ROOT.glob("lax/*.py")):
        module = ".".join(("gradix", *path.relative_to(ROOT).with_suffix("").parts))
        signatures = importlib.import_module(f"gradix.{'lax' if path.parent.name == 'lax' else 'numpy'}._signatures")
        for name, protocol in families(path):
            declared = parameters(getattr(signatures, protocol).__call__, 1)
            real = parameters(getattr(importlib.import_module(module), name))
            # A default of `...` differs between the members.
            assert [r if d[2] is ... and d[:2] == r[:2] else d for d, r in zip(declared, real, strict=True)] == real, (
                name
            )
            checked.add(getattr(signatures, protocol))
    modules = gx.numpy._signatures, gx.lax._signatures
    assert checked == {x for m in modules for x in vars(m).values() if getattr(x, "__module__", "") == m.__name__}
