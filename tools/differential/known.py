"""The deliberate differences, each with words from the row of the documentation that gives its reason."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from compare import Difference

DOCS = Path(__file__).parents[2] / "docs"


class Known(NamedTuple):
    aspects: str
    pattern: str  # Searched for in the call, the types of its arrays and both outcomes.
    page: str
    words: str
    needs_reference: bool = False  # It holds only where NumPy or SciPy agrees with gradix.


MAIN, LINEAR, SPECIAL = "from_jax.md", "linear_algebra.md", "special_functions.md"
WITH_NUMBER = r"\w+\(([^()]*, )?-?\d"
OF_NOTHING = "(quantile|percentile|median|polyadd|polysub|trapezoid|conv_general_dilated_patches)"
COMPARISON = r"(jnp\.(logical|equal|not_equal|less|greater)|lax\.(eq|ne|lt|le|gt|ge)\()"
KNOWN = [
    Known("signature", "`out_sharding` at position", MAIN, "`out_sharding` is only a keyword"),
    Known("signature", r"^(lax|nn)\..*lacks the function", MAIN, "lacks these parts of `lax`"),
    Known("values zeros shape", "", MAIN, "JAX departs from NumPy and SciPy", needs_reference=True),
    Known("accepts", r"^(jit )?lax\..*must have the same number of dimensions", MAIN, "of different ranks"),
    Known(
        "accepts",
        rf"^(jit )?lax\.{WITH_NUMBER}.*(same dtype|equal types|must match|inconsistent dtypes)",
        MAIN,
        "a Python number",
    ),
    Known(
        "accepts", r"^(jit )?(nn|special)\..*(not accept dtype|x.dtype=\w+ is not supp)", MAIN, "special functions of"
    ),
    Known("accepts", r"(ediff1d|partition|round|cum(min|max))\(.*:bool.*dtype.*bool", MAIN, "`cummax` of bools"),
    Known("accepts", r"(quantile|percentile)\(.*floor does not accept", MAIN, "an integer `q`"),
    Known("accepts", r"vector_norm\(.*ord=-1.*int", MAIN, "`vector_norm` of integers"),
    Known("accepts", r"(dot|matmul)\(.*must not be narrower", MAIN, "`vdot` with a Python number"),
    Known("accepts", r"(var|std)\(.*real dtype parameters", MAIN, "a real `dtype` for the variance"),
    Known("accepts", r"split\(x0, \[(2, 1|1, 9)\]", MAIN, "`split` at positions out of order"),
    Known("accepts", r"(extract|compress)\(.*size must be", MAIN, "`extract` and `compress`"),
    Known("accepts", r"jnp\.put\(.*fewer dimensions", MAIN, "`put` into a scalar"),
    Known("accepts", r"lax\.(rev\(x0, \(-1|collapse\([^x])", MAIN, "negative axes in `lax.rev`"),
    Known("accepts", rf"{OF_NOTHING}\(.*\b0[],]", MAIN, "of an array with no elements"),
    Known("exception", r"concatenate\(.*gradix OverflowError", MAIN, "An integer that does not fit"),
    Known("exception", r"lax\.\w+_in_dim\([^x].*AttributeError", MAIN, "slicing a Python number"),
    Known("exception", r"nn\.glu\(.*AssertionError", MAIN, "`glu` of an odd size"),
    Known("exception", r"lax\.map\(.*no leading axis", MAIN, "`lax.map` over a scalar"),
    Known("exception", r"jnp\.fft\..*repeated axis", MAIN, "a repeated axis in a Fourier transform"),
    Known("structure", r"(top_k|approx_m.._k)\(", MAIN, "`top_k`"),
    Known("values", r"setxor1d\(x0, x1, size=\d\).*JAX.* 0", MAIN, "`setxor1d(size=)`"),
    Known("values", r"(?s)(floor_divide|divmod)\(.*(int|bool).*gradix.*-1.*JAX.*-2", MAIN, "integer `//` zero"),
    Known("values", r"histogram(2d|dd)\(.* x0:int", MAIN, "on the edge of a bin"),
    Known("values", r"(?s)gradient\(x0, x1.* x1:int.*JAX.*nan", MAIN, "`gradient` at a repeated coordinate"),
    Known("values", r"(?s)jnp\.pow(er)?\(x0, x1\) x0:u?int.* x1:int.*JAX.*\d{12}", MAIN, "to a negative power"),
    Known("values", r"partition\(", MAIN, "`partition`"),
    Known("zeros", r"lax\.(cumlogsumexp|batch_matmul|dot)", MAIN, "the sign of a zero"),
    Known("values", r"(?s)polyval\(.*JAX.*nan", MAIN, "`polyval` at infinity"),
    Known("dtype", r"ravel_(multi_)?index\(", MAIN, "`unravel_index`"),
    Known("weakness dtype", r"^(jit )?(nn\.|special\.|jnp\.(ldexp|gcd|lcm))", MAIN, "The types from activations"),
    Known("weakness", rf"{COMPARISON}.*JAX True", MAIN, "A comparison of weak operands"),
    Known("values", r"(nn\.|softmax).*:uint", MAIN, "of unsigned integers"),
    Known("values", r"(?s)(special\.(sici|poch|comb)|squareplus)\(.*nan", MAIN, "Special functions at a pole"),
    Known(
        "dtype shape",
        r"(cov|corrcoef|cumulative_|lstsq|unique|quantile|percentile).*\b0[],]",
        MAIN,
        "Arrays with no elements",
    ),
    Known("structure", r"promote_types\(.*(float|complex)[,)]", MAIN, "`promote_types` with a Python type"),
    Known("raises", r"^jit jnp\.roots.*\[1\]", MAIN, "`roots` of one traced coefficient"),
    Known(
        "values",
        r"(?s)(min|max|unique|cov|polymul|logaddexp2?)\(.*complex.*(nan|inf)",
        MAIN,
        "a part that is not finite",
    ),
    Known("values", r"unique\(.*return_inverse.*equal_nan=False.*complex", MAIN, "a part that is not finite"),
    Known("raises", "gradix OverflowError", MAIN, "An integer that does not fit"),
    Known("raises", "fft needs one or more positive lengths", LINEAR, "A transform of length 0"),
    Known("values", r"bessel_jn\(", SPECIAL, "`bessel_jn` in float32"),
]


def undocumented() -> list[Known]:
    return [known for known in KNOWN if known.words not in (DOCS / known.page).read_text("utf-8")]


def explanation(difference: Difference, reference_agrees: bool) -> Known | None:
    text = f"{difference.call} gradix {difference.ours} JAX {difference.theirs}"
    for known in KNOWN:
        applies = difference.aspect in known.aspects.split() and (reference_agrees or not known.needs_reference)
        if applies and re.search(known.pattern, text):
            return known
    return None
