"""From programs over arrays to kernels."""
