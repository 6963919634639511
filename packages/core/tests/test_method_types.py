import ast
import inspect
from pathlib import Path

import gradix as gx


def test_editors_see_the_parameters_that_the_methods_of_arrays_have():
    stub = ast.parse(Path(gx.numpy.__file__).with_name("_method_types.pyi").read_text("utf-8"))
    methods = [node for node in ast.walk(stub) if isinstance(node, ast.FunctionDef) and node.name[0] != "_"]
    for method in (method for method in methods if method.name not in ("item", "tolist")):  # Those are NumPy's.
        declared = {node.arg for node in ast.walk(method.args) if isinstance(node, ast.arg)} - {"self"}
        assert declared == set(list(inspect.signature(getattr(gx.Array, method.name)).parameters)[1:]), method.name
