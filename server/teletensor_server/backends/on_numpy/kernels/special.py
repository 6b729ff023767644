"""Runs a ufunc of `scipy.special` so that it can be stopped: in pieces, or else in a child."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from teletensor_protocol import specs
from teletensor_protocol.attributes import Strings
from teletensor_protocol.dtypes import Array
from teletensor_protocol.ops import special
from teletensor_server.backends.on_numpy import special_limits
from teletensor_server.backends.on_numpy.kernels.table import kernel
from teletensor_server.backends.on_numpy.options import NO_FUSION, Options
from teletensor_server.runtime import forking, halting, jobs
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.metering import Meter

# Either takes about a second at worst, and far longer than the Python around it at best.
QUICK_PIECE, _PIECE = 1 << 15, 1 << 10
_PIECES_PER_CLAIM = 64
_CLAIMS_PER_THREAD = 8


@kernel("scipy_special")
def _on_one_thread(*operands: Any, function: str, loop: Strings = ()) -> Any:
    """For small arrays, and for the chunks of large ones."""
    if function in special_limits.QUICK:
        return special.compute(*operands, function=function, loop=loop)
    job = jobs.current.get() or jobs.unlimited()
    results = evaluate(job, NO_FUSION, operands, 0, function=function, loop=loop)
    return results[0] if len(results) == 1 else results


def evaluate(
    job: Job,
    options: Options,
    operands: Sequence[Any],
    nbytes: int,
    before_child: Callable[[], None] = lambda: None,
    *,
    function: str,
    loop: Strings = (),
) -> Sequence[Array]:
    """`nbytes` are the results', which it counts while it runs."""

    def in_pieces() -> Sequence[Array]:
        return _in_pieces(job, options, operands, function, loop)

    def in_child() -> Sequence[Array]:
        before_child()
        return in_pieces()

    with Meter(job.account) as meter:
        meter.cover(nbytes)
        is_short = special_limits.is_short(function, loop, operands)
        if not is_short and (results := forking.run(job, in_child, meter)) is not None:
            return results
        with halting.resting():
            return in_pieces()


def _in_pieces(
    job: Job, options: Options, operands: Sequence[Any], function: str, loop: Strings
) -> Sequence[Array]:
    piece = QUICK_PIECE if function in special_limits.QUICK else _PIECE
    ufunc, size = special.ufunc_named(function), np.broadcast(*operands).size
    if size <= piece:
        results = special.compute(*operands, function=function, loop=loop)
        return [np.asarray(x) for x in (results if ufunc.nout > 1 else [results])]
    signature = special.signature_of(loop or special.choose_loop(ufunc, *map(_spec_of, operands)))
    inputs = [
        np.asarray(x, dtype) if type(x) in specs.SCALAR_SPECS else x
        for x, dtype in zip(operands, signature, strict=False)
    ]
    flags: Any = ["buffered", "delay_bufalloc", "external_loop", "ranged"]
    uses: Any = [["readonly"]] * ufunc.nin + [["writeonly", "allocate"]] * ufunc.nout
    given: Any = [*inputs, *[None] * ufunc.nout]
    whole: Any = np.nditer(given, flags, uses, signature, casting="unsafe", buffersize=piece)
    threads = min(options.threads, size // piece) if options.is_on else 1
    step = piece * min(max(size // (piece * threads * _CLAIMS_PER_THREAD), 1), _PIECES_PER_CLAIM)
    claims, failures = iter(range(0, size, step)), list[Exception]()

    def work(is_helper: bool) -> None:
        try:
            with whole.copy() as part:
                for start in claims:
                    part.iterrange = start, min(start + step, size)
                    for vectors in part:
                        stop_if_cancelled(job)
                        ufunc(*vectors, signature=signature)
        except Exception as error:
            failures.append(error)

    with whole:  # closing it lets go of the arrays, though a helper that never began holds `work`
        options.pool.share(work, threads)
        if failures:
            del failures[1:]
            raise failures.pop()
        return list(whole.operands[ufunc.nin :])


def _spec_of(x: Any) -> specs.Spec:
    return specs.SCALAR_SPECS.get(type(x)) or specs.Spec((), x.dtype, ())
