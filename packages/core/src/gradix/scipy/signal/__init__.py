"""Convolution and spectral analysis with SciPy's names."""

from gradix._base.tracebacks import export_boundaries as _export_boundaries
from gradix.scipy.signal._convolution import convolve as convolve
from gradix.scipy.signal._convolution import convolve2d as convolve2d
from gradix.scipy.signal._convolution import correlate as correlate
from gradix.scipy.signal._convolution import correlate2d as correlate2d
from gradix.scipy.signal._convolution import fftconvolve as fftconvolve
from gradix.scipy.signal._spectral import csd as csd
from gradix.scipy.signal._spectral import istft as istft
from gradix.scipy.signal._spectral import stft as stft
from gradix.scipy.signal._spectral import welch as welch
from gradix.scipy.signal._trends import detrend as detrend

_export_boundaries(__name__)
