"""The arrays that the samples of op_samples.py name, and how a sample is run on them."""

import re

import numpy as np
import pytest

import teletensor as tt
from support import DTYPES, SAME_NUMPY, ill_conditioned
from support.op_samples import ROWS, VERSION_DEPENDENT

# Each makes an array of shape (2, 5, 7) from one of shape (7, 7, 7).
LAYOUTS = [
    lambda a: a[:2, :5].copy(),
    lambda a: a[:, :5, :2].copy().T,
    lambda a: a[:5, :, :2].transpose(2, 0, 1),
    lambda a: a[::-4, 2:, ::-1],
    lambda a: np.broadcast_to(a[:, :1, :2].T, (2, 5, 7)),
]
# These read values or shapes that depend on data, or give something other than arrays.
UNTRACEABLE = r"execute|allclose|array_equ|trim_zeros|tolist|str\(|dsplit|einsum_path| is u|share"


def sources(dtype):
    rng = np.random.default_rng(0)

    def numbers(*shape, special=()):
        real, imag = rng.uniform(1, 5, (2, *shape))
        if special and dtype.kind in "fc":
            real.flat[rng.choice(real.size, 4 * len(special))] = special
        with np.errstate(all="ignore"):
            return (real + 1j * imag if dtype.kind == "c" else real).astype(dtype)

    special = [0, -0.0, np.nan, np.inf, -np.inf, -1, -2.5, 0.5]
    m = numbers(2, 5, 5) * (rng.random((2, 5, 5)) < 0.5) + (20 * np.eye(5)).astype(dtype)
    return {
        "a": numbers(7, 7, 7, special=special),
        "b": numbers(7, 7, 7, special=special),
        "c": numbers(7, 7, 7),
        "k": rng.random((2, 5, 7)) < 0.6,
        "m": m,
        "s": m + m.mT.conj(),
        "u": numbers(7),
        "v": numbers(7),
        "t": np.cumsum(rng.uniform(0.2, 1, 7)),
        "i": np.array([3, 0, 4, 4, 1, 2, 0]),
    }


SOURCES = {dtype: sources(dtype) for dtype in DTYPES}


def put_in(x, key, value):
    x[key] = value
    return x


def inputs_of(expression, xp, dtype, layouts=LAYOUTS[:2]):
    names = set(re.findall(r"\w+", expression)) & SOURCES[dtype].keys()
    arrays = {name: xp.asarray(SOURCES[dtype][name].copy()) for name in sorted(names)}
    for name, layout in zip("abc", (*layouts, layouts[0]), strict=True):
        if name in arrays:
            arrays[name] = layout(arrays[name])
    return arrays


def evaluate(expression, xp, arrays):
    def execute(*args, **attrs):
        return xp is tt and args[1].device._target.context.execute(*args, **attrs)

    tools = {"np": np, "xp": xp, "put_in": put_in, "execute": execute}
    if "g." in expression:
        tools["g"] = xp.random.default_rng(7)
    return eval(expression, {**tools, **arrays})


def check_all(name, check):
    failures = []
    for expression in ROWS[name]:
        if expression in VERSION_DEPENDENT and not SAME_NUMPY:
            continue
        try:
            with ill_conditioned(100 if name in ("eigh", "qr", "svd") else 1):
                check(expression)
        except (Exception, pytest.fail.Exception) as error:
            failures.append(f"{expression}: {type(error).__name__}: {str(error)[:400]}")
    assert not failures, "\n".join(failures)
