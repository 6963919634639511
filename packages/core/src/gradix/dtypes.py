"""Dtypes and their promotion."""

from numpy import generic as _generic

from gradix._base.dtypes import BFLOAT16 as _BFLOAT16
from gradix._base.dtypes import FLOAT0 as _FLOAT0
from gradix._base.dtypes import TypePromotionError as TypePromotionError
from gradix._base.dtypes import extended as extended
from gradix._base.dtypes import prng_key as prng_key
from gradix._base.tracebacks import export_boundaries as _export_boundaries
from gradix.numpy._dtypes import canonicalize_dtype as canonicalize_dtype
from gradix.numpy._dtypes import finfo as finfo
from gradix.numpy._dtypes import iinfo as iinfo
from gradix.numpy._dtypes import issubdtype as issubdtype
from gradix.numpy._dtypes import result_type as result_type
from gradix.numpy._dtypes import scalar_type_of as scalar_type_of

bfloat16: type[_generic] = _BFLOAT16.type
float0 = _FLOAT0

_export_boundaries(__name__)
