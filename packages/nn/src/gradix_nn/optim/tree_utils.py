"""The functions of `tree`, by their longer names."""

from gradix.extend import export_boundaries as _export_boundaries
from gradix_nn.optim import _numerics
from gradix_nn.optim._tree_math import tree_add as tree_add
from gradix_nn.optim._tree_math import tree_add_scale as tree_add_scale
from gradix_nn.optim._tree_math import tree_allclose as tree_allclose
from gradix_nn.optim._tree_math import tree_cast as tree_cast
from gradix_nn.optim._tree_math import tree_cast_like as tree_cast_like
from gradix_nn.optim._tree_math import tree_clip as tree_clip
from gradix_nn.optim._tree_math import tree_conj as tree_conj
from gradix_nn.optim._tree_math import tree_div as tree_div
from gradix_nn.optim._tree_math import tree_full_like as tree_full_like
from gradix_nn.optim._tree_math import tree_max as tree_max
from gradix_nn.optim._tree_math import tree_min as tree_min
from gradix_nn.optim._tree_math import tree_mul as tree_mul
from gradix_nn.optim._tree_math import tree_norm as tree_norm
from gradix_nn.optim._tree_math import tree_ones_like as tree_ones_like
from gradix_nn.optim._tree_math import tree_random_like as tree_random_like
from gradix_nn.optim._tree_math import tree_real as tree_real
from gradix_nn.optim._tree_math import tree_scale as tree_scale
from gradix_nn.optim._tree_math import tree_size as tree_size
from gradix_nn.optim._tree_math import tree_split_key_like as tree_split_key_like
from gradix_nn.optim._tree_math import tree_sub as tree_sub
from gradix_nn.optim._tree_math import tree_sum as tree_sum
from gradix_nn.optim._tree_math import tree_vdot as tree_vdot
from gradix_nn.optim._tree_math import tree_where as tree_where
from gradix_nn.optim._tree_math import tree_zeros_like as tree_zeros_like
from gradix_nn.optim._tree_search import NamedTupleKey as NamedTupleKey
from gradix_nn.optim._tree_search import tree_get as tree_get
from gradix_nn.optim._tree_search import tree_get_all_with_path as tree_get_all_with_path
from gradix_nn.optim._tree_search import tree_map_params as tree_map_params
from gradix_nn.optim._tree_search import tree_set as tree_set

tree_bias_correction = _numerics.bias_correction
tree_update_infinity_moment = _numerics.update_infinity_moment
tree_update_moment = _numerics.update_moment
tree_update_moment_per_elem_norm = _numerics.update_moment_per_elem_norm

_export_boundaries(__name__)
