"""The types of what `jit` and its stages give."""

from gradix._jit.jitted import Jitted as _Jitted
from gradix._jit.stages import Compiled as Compiled
from gradix._jit.stages import Lowered as Lowered
from gradix._jit.stages import Traced as Traced

Wrapped = _Jitted
