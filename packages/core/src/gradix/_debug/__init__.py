"""Finding what went wrong in a running program: functional checks, and the origin of invalid values."""
