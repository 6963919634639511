"""The initialisers of `gradix.nn.initializers`, and builders of the two constant ones."""

from gradix.nn.initializers import Initializer as Initializer
from gradix.nn.initializers import constant as constant
from gradix.nn.initializers import delta_orthogonal as delta_orthogonal
from gradix.nn.initializers import glorot_normal as glorot_normal
from gradix.nn.initializers import glorot_uniform as glorot_uniform
from gradix.nn.initializers import he_normal as he_normal
from gradix.nn.initializers import he_uniform as he_uniform
from gradix.nn.initializers import kaiming_normal as kaiming_normal
from gradix.nn.initializers import kaiming_uniform as kaiming_uniform
from gradix.nn.initializers import lecun_normal as lecun_normal
from gradix.nn.initializers import lecun_uniform as lecun_uniform
from gradix.nn.initializers import normal as normal
from gradix.nn.initializers import ones as ones
from gradix.nn.initializers import orthogonal as orthogonal
from gradix.nn.initializers import truncated_normal as truncated_normal
from gradix.nn.initializers import uniform as uniform
from gradix.nn.initializers import variance_scaling as variance_scaling
from gradix.nn.initializers import xavier_normal as xavier_normal
from gradix.nn.initializers import xavier_uniform as xavier_uniform
from gradix.nn.initializers import zeros as zeros


def zeros_init() -> Initializer:
    """The initialiser `zeros`, in the form of the builders that take arguments."""
    return zeros


def ones_init() -> Initializer:
    """The initialiser `ones`, in the form of the builders that take arguments."""
    return ones
