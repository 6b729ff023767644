"""The ufuncs that may run in the worker neither crash nor run on, within their limits."""

import multiprocessing
import resource
import warnings

import numpy as np
import pytest

from support.modes import EXHAUSTIVE
from teletensor_protocol.ops.special import ufuncs
from teletensor_server.backends.on_numpy import special_limits
from teletensor_server.backends.on_numpy.special_limits import LIMITS, QUICK

SIZE = 200_000 if EXHAUSTIVE else 3000
CPU_SECONDS = SIZE // 100  # for all the functions together: a step for each unit takes far longer


def unkind_numbers(rng, limit):
    top = np.log10(limit)
    edges = [0, 0.5, 1, 1 - 1e-16, 2, limit]
    edges += [np.inf, np.nan, 2**31 - 1, 2**53] * (limit > 1e300)
    kinds = [
        rng.random(SIZE),
        10 ** rng.uniform(-2, min(top, 3), SIZE),
        10 ** rng.uniform(-3, min(top, 12), SIZE),
        10 ** rng.uniform(-320, top, SIZE),
        np.floor(2 * 10 ** rng.uniform(0, min(top, 19), SIZE)) / 2,
        rng.choice(edges, SIZE),
    ]
    return np.choose(rng.integers(len(kinds), size=SIZE), kinds) * rng.choice([1, 1, -1], SIZE)


def unkind_arguments(rng, kinds, limit):
    """Series converge most slowly where two arguments are nearly equal."""
    shared = unkind_numbers(rng, limit)
    for kind in kinds:
        near = shared * (1 - 10 ** rng.uniform(-17, 0, SIZE))
        x = np.where(rng.random(SIZE) < 0.3, near, unkind_numbers(rng, limit)).astype(kind)
        if kind in "FD":
            x.imag = np.where(rng.random(SIZE) < 0.2, 0, unkind_numbers(rng, limit))
        yield x


def limit_of(name, kinds):
    loop = [np.dtype(kind).name for kind in kinds]
    return 1e308 if name in QUICK else special_limits.limit_of(name, loop)


def try_all(progress):
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(0)
    for name, ufunc in ufuncs().items():
        progress.write_text(name)
        for loop in ufunc.types:
            kinds = loop.partition("->")[0]
            if limit := limit_of(name, kinds):
                ufunc(*unkind_arguments(rng, kinds, limit))


@pytest.mark.large
def test_listed_functions_end_on_unkind_arguments(tmp_path):
    progress = tmp_path / "name"
    child = multiprocessing.get_context("fork").Process(target=try_all, args=[progress])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of a fork beside threads
        child.start()
    child.join()
    assert child.exitcode == 0, progress.read_text()


def test_listed_functions_are_scipys():
    assert {*QUICK, *LIMITS} <= ufuncs().keys()
    assert QUICK.isdisjoint(LIMITS)


@pytest.mark.parametrize(
    ("function", "operands", "is_short"),
    [
        ("erf", [np.array([np.nan, 1e300])], True),
        ("yn", [3, np.array([-5.0, 9000])], True),
        ("yn", [3, np.zeros(0)], True),
        ("yn", [2**31 - 1, np.ones(2)], False),
        ("yn", [np.array([-(2**63)]), 1.0], False),
        ("jv", [1, np.array([1, np.nan])], False),
        ("jv", [1, np.array([1e9j])], False),
        ("eval_legendre", [2.5, 0.5], False),
        ("mathieu_a", [1, 1], False),
    ],
)
def test_limits_bear_on_every_argument(function, operands, is_short):
    assert special_limits.is_short(function, (), operands) is is_short
