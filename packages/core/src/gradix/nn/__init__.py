"""Functions that neural networks are built from."""

from typing import TYPE_CHECKING

from gradix._base.lazy import lazy_exports as _lazy_exports
from gradix._base.tracebacks import exported as _exported

if TYPE_CHECKING:
    from gradix.nn import initializers as initializers
    from gradix.nn._activations import celu as celu
    from gradix.nn._activations import elu as elu
    from gradix.nn._activations import gelu as gelu
    from gradix.nn._activations import glu as glu
    from gradix.nn._activations import hard_sigmoid as hard_sigmoid
    from gradix.nn._activations import hard_silu as hard_silu
    from gradix.nn._activations import hard_swish as hard_swish
    from gradix.nn._activations import hard_tanh as hard_tanh
    from gradix.nn._activations import identity as identity
    from gradix.nn._activations import leaky_relu as leaky_relu
    from gradix.nn._activations import log1mexp as log1mexp
    from gradix.nn._activations import log_sigmoid as log_sigmoid
    from gradix.nn._activations import mish as mish
    from gradix.nn._activations import relu as relu
    from gradix.nn._activations import relu6 as relu6
    from gradix.nn._activations import selu as selu
    from gradix.nn._activations import sigmoid as sigmoid
    from gradix.nn._activations import silu as silu
    from gradix.nn._activations import soft_sign as soft_sign
    from gradix.nn._activations import softplus as softplus
    from gradix.nn._activations import sparse_plus as sparse_plus
    from gradix.nn._activations import sparse_sigmoid as sparse_sigmoid
    from gradix.nn._activations import squareplus as squareplus
    from gradix.nn._activations import swish as swish
    from gradix.nn._attention import dot_product_attention as dot_product_attention
    from gradix.nn._features import one_hot as one_hot
    from gradix.nn._features import standardize as standardize
    from gradix.numpy import tanh as tanh
    from gradix.scipy._exponential_sums import log_softmax as log_softmax
    from gradix.scipy._exponential_sums import logmeanexp as logmeanexp
    from gradix.scipy._exponential_sums import logsumexp as logsumexp
    from gradix.scipy._exponential_sums import softmax as softmax
else:
    __getattr__ = _lazy_exports(__name__, _exported)
