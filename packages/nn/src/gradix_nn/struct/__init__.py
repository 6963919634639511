"""Immutable layers that act on one example, with the fields and initial weights of `equinox.nn`."""

from typing import TYPE_CHECKING

from gradix.extend import exported as _exported
from gradix.extend import lazy_exports as _lazy_exports

if TYPE_CHECKING:
    from gradix_nn.struct._attention import MultiheadAttention as MultiheadAttention
    from gradix_nn.struct._attention import RotaryPositionalEmbedding as RotaryPositionalEmbedding
    from gradix_nn.struct._containers import Lambda as Lambda
    from gradix_nn.struct._containers import Sequential as Sequential
    from gradix_nn.struct._containers import Shared as Shared
    from gradix_nn.struct._convolution import Conv as Conv
    from gradix_nn.struct._convolution import Conv1d as Conv1d
    from gradix_nn.struct._convolution import Conv2d as Conv2d
    from gradix_nn.struct._convolution import Conv3d as Conv3d
    from gradix_nn.struct._convolution import ConvTranspose as ConvTranspose
    from gradix_nn.struct._convolution import ConvTranspose1d as ConvTranspose1d
    from gradix_nn.struct._convolution import ConvTranspose2d as ConvTranspose2d
    from gradix_nn.struct._convolution import ConvTranspose3d as ConvTranspose3d
    from gradix_nn.struct._elementwise import Dropout as Dropout
    from gradix_nn.struct._elementwise import Identity as Identity
    from gradix_nn.struct._elementwise import PReLU as PReLU
    from gradix_nn.struct._linear import MLP as MLP
    from gradix_nn.struct._linear import Embedding as Embedding
    from gradix_nn.struct._linear import Linear as Linear
    from gradix_nn.struct._normalisation import BatchNorm as BatchNorm
    from gradix_nn.struct._normalisation import GroupNorm as GroupNorm
    from gradix_nn.struct._normalisation import LayerNorm as LayerNorm
    from gradix_nn.struct._normalisation import RMSNorm as RMSNorm
    from gradix_nn.struct._pooling import AdaptiveAvgPool1d as AdaptiveAvgPool1d
    from gradix_nn.struct._pooling import AdaptiveAvgPool2d as AdaptiveAvgPool2d
    from gradix_nn.struct._pooling import AdaptiveAvgPool3d as AdaptiveAvgPool3d
    from gradix_nn.struct._pooling import AdaptiveMaxPool1d as AdaptiveMaxPool1d
    from gradix_nn.struct._pooling import AdaptiveMaxPool2d as AdaptiveMaxPool2d
    from gradix_nn.struct._pooling import AdaptiveMaxPool3d as AdaptiveMaxPool3d
    from gradix_nn.struct._pooling import AdaptivePool as AdaptivePool
    from gradix_nn.struct._pooling import AvgPool1d as AvgPool1d
    from gradix_nn.struct._pooling import AvgPool2d as AvgPool2d
    from gradix_nn.struct._pooling import AvgPool3d as AvgPool3d
    from gradix_nn.struct._pooling import MaxPool1d as MaxPool1d
    from gradix_nn.struct._pooling import MaxPool2d as MaxPool2d
    from gradix_nn.struct._pooling import MaxPool3d as MaxPool3d
    from gradix_nn.struct._pooling import Pool as Pool
    from gradix_nn.struct._recurrent import GRUCell as GRUCell
    from gradix_nn.struct._recurrent import LSTMCell as LSTMCell
    from gradix_nn.struct._reparametrisation import SpectralNorm as SpectralNorm
    from gradix_nn.struct._reparametrisation import WeightNorm as WeightNorm
    from gradix_nn.struct._state import State as State
    from gradix_nn.struct._state import StatefulLayer as StatefulLayer
    from gradix_nn.struct._state import StateIndex as StateIndex
    from gradix_nn.struct._state import delete_init_state as delete_init_state
    from gradix_nn.struct._state import inference_mode as inference_mode
    from gradix_nn.struct._state import make_with_state as make_with_state
else:
    __getattr__ = _lazy_exports(__name__, _exported)
