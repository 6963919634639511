"""Looking at values inside transformed functions. `docs/debugging.md` has examples."""

from typing import TYPE_CHECKING

from gradix._base.lazy import lazy_exports as _lazy_exports

if TYPE_CHECKING:
    from gradix.debug._debugger import breakpoint as breakpoint
    from gradix.debug._printing import callback as callback
    from gradix.debug._printing import log as log
    from gradix.debug._printing import print as print
    from gradix.debug._shardings import inspect_array_sharding as inspect_array_sharding
    from gradix.debug._shardings import visualize_array_sharding as visualize_array_sharding
    from gradix.debug._shardings import visualize_sharding as visualize_sharding
else:
    __getattr__ = _lazy_exports(__name__)
