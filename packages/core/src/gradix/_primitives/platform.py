"""Which platform a program runs on, which is not known until it is compiled."""

from __future__ import annotations

import numpy as np

from gradix._base import dtypes
from gradix._base.errors import deliberate
from gradix._base.records import dataclass
from gradix._base.source import located
from gradix._ir.types import ArrayType
from gradix._tracing.primitive import Primitive


@dataclass(frozen=True)
class PlatformIndex(Primitive):
    """The position of the platform among `platforms`, where None stands for any. The compiler makes it a constant."""

    platforms: tuple[str | None, ...]

    def position(self, platform: str) -> int:
        for position, name in enumerate(self.platforms):
            if name in (platform, None):
                return position
        problem = f"platform_dependent has branches for {', '.join(map(str, self.platforms))}, but runs on {platform}"
        raise deliberate(NotImplementedError(located(f"{problem}. Give it a `default`.")))

    def infer(self) -> ArrayType:
        return ArrayType((), dtypes.INT32)

    def evaluate(self) -> np.ndarray:
        return np.array(self.position("cpu"))
