"""The results of the functions that find and measure peaks."""

from typing import Any

import numpy as np

from teletensor._array.fallback import Declined
from teletensor.scipy._serving import Call
from teletensor.scipy._shapes import as_array, of_rank
from teletensor.scipy.signal import _results
from teletensor_protocol import dtypes, specs

_INDEX, _VALUE = dtypes.INT64, dtypes.FLOAT64
_PROMINENCES = {"prominences": _VALUE, "left_bases": _INDEX, "right_bases": _INDEX}
_WIDTHS = dict.fromkeys(("widths", "width_heights", "left_ips", "right_ips"), _VALUE)
# What each condition adds, in the order in which SciPy tests them.
_PROPERTIES = {
    "plateau_size": dict.fromkeys(("plateau_sizes", "left_edges", "right_edges"), _INDEX),
    "height": {"peak_heights": _VALUE},
    "threshold": dict.fromkeys(("left_thresholds", "right_thresholds"), _VALUE),
    "prominence": _PROMINENCES,
    "width": _PROMINENCES | _WIDTHS,
}
_COMPARATORS = (np.greater, np.greater_equal, np.less, np.less_equal, np.equal, np.not_equal)


def find(call: Call) -> Any:
    _results.array(call, "x")
    asked = [added for name, added in _PROPERTIES.items() if call[name] is not None]
    properties = {key: of_rank(1, dtype) for added in asked for key, dtype in added.items()}
    return call.run((of_rank(1, _INDEX), properties))


def measure(call: Call) -> Any:
    _results.array(call, "x")
    peaks = _results.array(call, "peaks").shape
    shape = peaks if peaks and len(peaks) == 1 else (None,)
    measures = _WIDTHS if call.name.endswith("widths") else _PROMINENCES
    return call.run(tuple(specs.dense(shape, dtype) for dtype in measures.values()))


def extrema(call: Call) -> Any:
    if "comparator" in call.given:
        # `teletensor.numpy` has ufuncs of its own.
        name = getattr(call["comparator"], "__name__", None)
        is_ufunc = hasattr(call["comparator"], "nin")
        if not (is_ufunc and any(name == x.__name__ for x in _COMPARATORS)):
            raise Declined
        call.given["comparator"] = name
    return call.run((of_rank(1, _INDEX),) * as_array(call["data"]).ndim)
