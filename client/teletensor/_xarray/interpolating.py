"""Interpolation as weighted sums of selections. xarray's own `interp` makes the labels."""

import itertools
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from teletensor._handles.handle import TensorHandle
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidValueError, UnsupportedError, quote

_SPLINES = ("quadratic", "cubic")
_MAX_SPLINE_POINTS = 4096  # its weights are a dense matrix
_OWN = "<the array>"


class _Axis(NamedTuple):
    order: Array  # sorts the old positions
    old: Array
    new: Any  # a Variable


def interp(x: Any, targets: dict[Any, Any], method: str, options: dict[str, Any]) -> Any:
    if isinstance(x, xr.DataArray):
        return interp(x.to_dataset(name=_OWN), targets, method, options)[_OWN].rename(x.name)
    if method not in ("linear", "nearest", *_SPLINES) or options.keys() - {"fill_value"}:
        raise UnsupportedError(
            f"tt.interp has the methods linear, nearest, {' and '.join(_SPLINES)}, and of the "
            "kwargs only fill_value. For others, interpolate a local copy: x.as_numpy().interp(...)"
        )
    # What is no number, such as the bounds of times, is xarray's to keep or drop.
    others = {
        k: v.as_numpy()
        for k, v in x.variables.items()
        if isinstance(v.data, TensorHandle)
        and v.dtype.kind not in "iufc"
        and {*v.dims} & {*targets}
    }
    x = x.assign({k: v for k, v in others.items() if k in x.data_vars})
    x = x.assign_coords({k: v for k, v in others.items() if k in x.coords})
    remote = [k for k, v in x.variables.items() if isinstance(v.data, TensorHandle)]
    counted = {k: np.arange(x.sizes[k]) for k in targets if k in x.dims and k not in x.coords}
    x = x.assign_coords(counted)
    result = x.drop_vars(remote).interp(targets, method, kwargs=options)
    axes = {dim: _axis(x[dim].values, result[dim].variable) for dim in targets}
    for name in remote:
        variable = x.variables[name]
        own = {dim: axis for dim, axis in axes.items() if dim in variable.dims}
        result[name] = _interpolated(variable, own, method, options) if own else variable.copy()
    return result.set_coords([name for name in remote if name in x.coords])


def _axis(old: Array, new: Any) -> _Axis:
    def as_floats(values: Array) -> Array:
        if old.dtype.kind not in "MmO":
            return np.asarray(values, float)
        return np.asarray(np.asarray(values - old.min(), "m8[ns]") / np.timedelta64(1, "ns"))

    order = np.argsort(old, kind="stable")
    return _Axis(order, as_floats(old[order]), xr.Variable(new.dims, as_floats(new.values)))


def _interpolated(x: Any, axes: dict[Hashable, _Axis], method: str, options: dict[str, Any]) -> Any:
    """Dimensions whose targets share one are taken together, as points."""
    dims = list(dict.fromkeys(y for d in x.dims for y in (axes[d].new.dims if d in axes else [d])))
    result = x if x.dtype.kind in "fc" else x.astype(float)
    pending = list(axes)
    while pending:
        group = [pending.pop(0)]
        for dim in group:
            group += [d for d in pending if set(axes[d].new.dims) & set(axes[dim].new.dims)]
            pending = [d for d in pending if d not in group]
        if method in _SPLINES and len(axes) > 1:
            raise UnsupportedError("tt.interp takes a spline along one dimension at a time")
        if method in _SPLINES:
            result = _spline(result, group[0], axes[group[0]], method, options)
        else:
            result = _between(result, {d: axes[d] for d in group}, method, options)
    result = result.transpose(*dims)
    result.attrs = dict(x.attrs)
    return result


def _between(x: Any, axes: dict[Hashable, _Axis], method: str, options: dict[str, Any]) -> Any:
    fill = options.get("fill_value", np.nan)
    is_alone = len(axes) == 1
    extends = fill == "extrapolate" if is_alone else fill is None
    if not (extends or np.ndim(fill) == 0) or isinstance(fill, str) > extends:
        raise InvalidValueError(f"tt.interp does not take the fill_value {quote(fill)} here")
    corners, is_inside, is_known = [], xr.Variable((), True), xr.Variable((), True)
    for dim, (order, old, new) in axes.items():
        # Which neighbour's NaN reaches a point on the grid is SciPy's choice.
        side: Any = "left" if is_alone else "right"
        high = np.searchsorted(old, new.values, side).clip(1, max(len(old) - 1, 1))
        low, high = high - 1, np.minimum(high, len(old) - 1)
        with np.errstate(all="ignore"):
            share = (new.values - old[low]) / (old[high] - old[low])
        if is_alone and x.ndim == 1 and x.dtype == float and not extends:  # it uses np.interp
            low, high = np.where(share == 1, high, low), np.where(share == 0, low, high)
        if method == "nearest":
            sides = [(np.where(share > 0.5, high, low), 1)]
        else:
            sides = [(low, 1 - share), (high, share)]
        corners.append([(dim, new.copy(data=order[i]), new.dims, weight) for i, weight in sides])
        is_inside = is_inside & ((new >= old[0]) & (new <= old[-1]))
        is_known = is_known & new.notnull()
    total = None
    for corner in itertools.product(*corners):
        term = x.isel({dim: indices for dim, indices, _, _ in corner})
        for _, _, dims, weight in corner if method != "nearest" else ():
            term = term * xr.Variable(dims, weight)
        total = term if total is None else total + term
    assert total is not None
    if not (extends or is_inside.all()):
        total = total.where(is_inside, np.nan if fill is None else fill)
    return total if is_known.all() else total.where(is_known)


def _spline(x: Any, dim: Hashable, axis: _Axis, method: str, options: dict[str, Any]) -> Any:
    if (count := len(axis.old)) > _MAX_SPLINE_POINTS:
        raise UnsupportedError(
            f"tt.interp takes a spline through {_MAX_SPLINE_POINTS:,} points at most"
        )
    if (set(axis.new.dims) - {dim}) & set(x.dims):
        raise UnsupportedError("tt.interp takes a spline to the same targets for every lane")
    units = xr.DataArray(np.eye(count)[axis.order], {"old": axis.old}, ("old", "unit"))
    weights = units.interp(old=axis.new.values.ravel(), method=method, kwargs=options).values
    others = [d for d in x.dims if d != dim]
    summed = np.tensordot(weights, x.data, (1, x.get_axis_num(dim)))
    shape = (*axis.new.shape, *summed.shape[1:])
    return xr.Variable((*axis.new.dims, *others), summed.reshape(shape))
