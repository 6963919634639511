"""Special functions."""

from gradix.scipy._exponential_sums import logsumexp as logsumexp
from gradix.scipy._special import betaln as betaln
from gradix.scipy._special import digamma as digamma
from gradix.scipy._special import erf as erf
from gradix.scipy._special import erfc as erfc
from gradix.scipy._special import erfinv as erfinv
from gradix.scipy._special import expit as expit
from gradix.scipy._special import gammaln as gammaln
from gradix.scipy._special import log_ndtr as log_ndtr
from gradix.scipy._special import log_softmax as log_softmax
from gradix.scipy._special import logit as logit
from gradix.scipy._special import ndtr as ndtr
from gradix.scipy._special import ndtri as ndtri
from gradix.scipy._special import softmax as softmax
from gradix.scipy._special import xlog1py as xlog1py
from gradix.scipy._special import xlogy as xlogy
