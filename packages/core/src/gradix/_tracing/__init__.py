"""Arrays, tracers and the dispatch of primitives."""
