"""Kernels over grids of blocks, lowered to maps and loops over references."""
