"""`.tt` on xarray's objects: the methods that would otherwise download their data."""

from collections.abc import Hashable, Mapping
from typing import Any

import xarray as xr

from teletensor._handles.handle import TensorHandle
from teletensor._xarray import fitting, interpolating


class Accessor:
    def __init__(self, x: Any) -> None:
        self._x = x

    def interp(
        self,
        coords: Mapping[Any, Any] | None = None,
        method: str = "linear",
        assume_sorted: bool = False,
        kwargs: Mapping[str, Any] | None = None,
        **coords_kwargs: Any,
    ) -> Any:
        """xarray's `interp`, on the server: linear or nearest, or a spline along one dimension."""
        targets = {**(coords or {}), **coords_kwargs}
        return interpolating.interp(self._x, targets, method, dict(kwargs or {}))

    def polyfit(
        self,
        dim: Hashable,
        deg: int,
        skipna: bool | None = None,
        rcond: float | None = None,
        w: Any = None,
        full: bool = False,
        cov: bool | str = False,
    ) -> Any:
        """xarray's `polyfit`, with no round trip. Its results stay on the server."""

        def fit(x: Any, skipna: bool | None) -> Any:
            return x.polyfit(dim, deg, skipna, rcond, w, full, cov)

        def wrapped(x: Any) -> Any:
            data = fitting.WithNans(x.data, has_residuals=full or cov is True)
            return x.copy(deep=False, data=data)

        x = self._x
        if skipna is False:
            return fit(x, False)
        if isinstance(x, xr.DataArray):
            return fit(wrapped(x), False) if isinstance(x.data, TensorHandle) else fit(x, skipna)
        remote = {k: wrapped(v) for k, v in x.data_vars.items() if isinstance(v.data, TensorHandle)}
        local, fitted = fit(x.drop_vars(remote), skipna), fit(x[list(remote)].assign(remote), False)
        return fitted.assign(local.data_vars) if remote else local


for _register in (xr.register_dataarray_accessor, xr.register_dataset_accessor):
    _register("tt")(Accessor)
