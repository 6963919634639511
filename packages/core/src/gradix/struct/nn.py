"""Gives way to the layers that an installed library offers, so that `struct.nn.Linear` reads as in Equinox."""

import importlib
import sys

from gradix.compat import installed_aliases

if (_layers := installed_aliases().get("equinox.nn")) is None:
    raise ModuleNotFoundError("The layers of gradix.struct.nn are in gradix-nn. Install `packages/nn`.", name=__name__)
sys.modules[__name__] = importlib.import_module(_layers)  # An import returns whatever it finds here afterwards.
