"""Interpolation on grids."""

from gradix.scipy._sampling import RegularGridInterpolator as RegularGridInterpolator
