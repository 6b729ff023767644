"""Ops that take many seconds, or for ever, on little memory."""

import numpy as np

import teletensor as tt
from teletensor_protocol.ops.special import ufuncs


def _repeated(shape, dtype=float):
    return np.broadcast_to(tt.ones(1, dtype=dtype), shape)


def _matrix(n):
    return tt.random.default_rng(0).random((n, n))


ENDLESS = {
    "sum": lambda: _repeated((10**7, 10**7)).sum(),
    "integer product": lambda: _repeated(10**13, "i8") @ _repeated(10**13, "i8"),
    "matmul": lambda: _repeated((3000, 10**6), "i8") @ _repeated((10**6, 3000), "i8"),
    "det": lambda: np.linalg.det(np.broadcast_to(_matrix(500), (10**5, 500, 500))),
    "eigvals": lambda: np.linalg.eigvals(np.broadcast_to(_matrix(500), (1000, 500, 500))),
    "einsum": lambda: np.einsum("ab,cd,ef->", *[_matrix(300)] * 3),
    "convolve": lambda: np.convolve(*[tt.ones(250_000, dtype="f2")] * 2),
    "unique": lambda: np.unique(_repeated((200_000, 100), "i1"), axis=0),
    "polyval": lambda: np.polyval(tt.ones(200_000), tt.ones(200_000)),
    "special": lambda: ufuncs()["eval_legendre"](10**15, tt.full(2, 0.5)),
    "in a function": lambda: tt.function(lambda x: np.broadcast_to(x, (10**14,)).max())(tt.ones(1)),
}
