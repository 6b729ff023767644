"""The ops of `scipy.ndimage`.

`outputs` stands in for the arrays that SciPy writes into, `windows` says how far each filter looks,
`durations` how long each function takes, and `regions` turns lists of results into arrays.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from scipy import ndimage

from teletensor_server.bundled.scipy.ndimage import durations, outputs, regions, windows
from teletensor_server.bundled.scipy.table import Arguments, served
from teletensor_server.packs import PackOp


def _op(name: str) -> PackOp:
    function = vars(ndimage)[name]
    signature = inspect.signature(function)

    def by_name(trait: Callable[[str, Arguments], Any]) -> Callable[..., Any]:
        return lambda *args, **kwargs: trait(name, signature.bind(*args, **kwargs).arguments)

    op = served(ndimage, name, functools.partial(durations.seconds, name), outputs.check)[name]
    if name in ("median_filter", "rank_filter", "percentile_filter"):
        function = outputs.with_any_dtype(function)
    op.function = outputs.writing(function, signature, regions.AS_ARRAYS.get(name))
    if name in windows.FILTERS:
        op.reach, op.passes = by_name(windows.reach), by_name(windows.passes)
        op.cut = ("input", "mask")
    op.threaded = regions.THREADED.get(name)
    return op


OPS = {name: _op(name) for name in (*windows.FILTERS, *durations.OTHERS)}
