"""References: indexed access to the cells of `_tracing`."""
