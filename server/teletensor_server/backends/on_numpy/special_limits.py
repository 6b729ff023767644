"""On which arguments each ufunc of `scipy.special` is known to be short.

Many take a step for each unit of an order or a count, so that one element can take for ever, and
some allocate by it. Only those listed here ever run in the worker, and only within their limits.
tests/scipy_pack/test_special_limits.py tries them on the worst values that it knows.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

# In nanoseconds, for an element of a function that is quick on any argument.
QUICK_ELEMENT = 500

_QUICK = """
    beta betaln binom boxcox boxcox1p cbrt chdtr chdtrc cosdg cosm1 cotdg dawsn ellipe ellipeinc
    ellipj ellipk ellipkinc ellipkm1 entr erf erfc erfcinv erfcx erfi erfinv exp1 exp10 exp2 expi
    expit expm1 exprel fresnel gamma gammainc gammaincc gammaln gammasgn gdtr gdtrc huber i0 i0e i1
    i1e inv_boxcox inv_boxcox1p j0 j1 k0 k0e k1 k1e kl_div kolmogorov log1p log_expit log_ndtr
    loggamma logit ndtr ndtri ndtri_exp pdtr pdtrc pseudo_huber psi radian rel_entr rgamma round
    sindg spence tandg voigt_profile wofz wrightomega xlog1py xlogy y0 y1 zetac
"""
# An element takes a millisecond at most, if no argument is larger than this.
_BY_LIMIT = {
    10_000: """
        _lambertw _riemann_zeta _spherical_in _spherical_in_d _spherical_jn _spherical_jn_d
        _spherical_kn _spherical_kn_d _spherical_yn _spherical_yn_d _zeta agm airy airye bdtr bdtrc
        bdtri bei beip ber berp besselpoly betainc betaincc chdtri elliprc elliprd elliprf elliprg
        elliprj eval_genlaguerre eval_hermite eval_hermitenorm eval_laguerre expn gammainccinv
        gammaincinv hankel1 hankel1e hankel2 hankel2e iv ive jv jve kei keip kelvin ker kerp kn
        kolmogi kv kve modstruve nbdtr nbdtrc owens_t pdtri poch powm1 shichi sici stdtr stdtrit
        struve yn yv yve
    """,
    200: "betainccinv betaincinv fdtr fdtrc fdtri lpmv",
}
# These are short only in the loops that take their degree as an integer.
_POLYNOMIALS = """
    eval_chebyc eval_chebys eval_chebyt eval_chebyu eval_gegenbauer eval_jacobi eval_legendre
    eval_sh_chebyt eval_sh_chebyu eval_sh_jacobi eval_sh_legendre
"""

QUICK = frozenset(_QUICK.split())
LIMITS = {name: limit for limit, names in _BY_LIMIT.items() for name in names.split()}
_LIMITS_BY_DEGREE = dict.fromkeys(_POLYNOMIALS.split(), 10_000)


def limit_of(function: str, loop: Sequence[str]) -> int | None:
    has_degree = "int64" in loop[:1]
    return LIMITS.get(function) or (_LIMITS_BY_DEGREE.get(function) if has_degree else None)


def is_short(function: str, loop: Sequence[str], operands: Sequence[Any]) -> bool:
    """NaN is beyond any limit."""
    if function in QUICK:
        return True
    limit = limit_of(function, loop)
    return limit is not None and all(_is_within(np.asarray(x), limit) for x in operands)


def _is_within(x: Any, limit: int) -> bool:
    parts = (x.real, x.imag) if x.dtype.kind == "c" else (x,)
    return not x.size or all(-limit <= float(y.min()) and float(y.max()) <= limit for y in parts)
