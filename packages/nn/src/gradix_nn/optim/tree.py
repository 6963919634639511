"""Arithmetic on pytrees, and access to the entries of states."""

from gradix.extend import export_boundaries as _export_boundaries
from gradix_nn.optim import _tree_math, _tree_search
from gradix_nn.optim._numerics import bias_correction as bias_correction
from gradix_nn.optim._numerics import update_infinity_moment as update_infinity_moment
from gradix_nn.optim._numerics import update_moment as update_moment
from gradix_nn.optim._numerics import update_moment_per_elem_norm as update_moment_per_elem_norm

add = _tree_math.tree_add
add_scale = _tree_math.tree_add_scale
allclose = _tree_math.tree_allclose
cast = _tree_math.tree_cast
cast_like = _tree_math.tree_cast_like
clip = _tree_math.tree_clip
conj = _tree_math.tree_conj
div = _tree_math.tree_div
full_like = _tree_math.tree_full_like
get = _tree_search.tree_get
get_all_with_path = _tree_search.tree_get_all_with_path
map_params = _tree_search.tree_map_params
max = _tree_math.tree_max
min = _tree_math.tree_min
mul = _tree_math.tree_mul
norm = _tree_math.tree_norm
ones_like = _tree_math.tree_ones_like
random_like = _tree_math.tree_random_like
real = _tree_math.tree_real
scale = _tree_math.tree_scale
set = _tree_search.tree_set
size = _tree_math.tree_size
split_key_like = _tree_math.tree_split_key_like
sub = _tree_math.tree_sub
sum = _tree_math.tree_sum
vdot = _tree_math.tree_vdot
where = _tree_math.tree_where
zeros_like = _tree_math.tree_zeros_like

_export_boundaries(__name__)
