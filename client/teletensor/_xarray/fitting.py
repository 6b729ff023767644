"""A handle that xarray's `polyfit` can be told has no NaNs, since its `lstsq` skips them."""

from typing import Any

import numpy as np

from teletensor._array import fitting


class WithNans(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, handle: Any, *, has_residuals: bool) -> None:
        self._handle, self._has_residuals = handle, has_residuals
        self.shape, self.dtype, self.ndim = handle.shape, handle.dtype, handle.ndim

    def _like(self, handle: Any) -> "WithNans":
        return WithNans(handle, has_residuals=self._has_residuals)

    def transpose(self, *axes: Any) -> "WithNans":
        return self._like(self._handle.transpose(*axes))

    def reshape(self, *shape: Any) -> "WithNans":
        return self._like(self._handle.reshape(*shape))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        plain = (x._handle if isinstance(x, WithNans) else x for x in inputs)
        return self._like(getattr(ufunc, method)(*plain, **options))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is not np.linalg.lstsq:
            return self._like(function(self._handle, *args[1:], **kwargs))
        design, rcond = args[0], kwargs.get("rcond")
        columns = self._handle.reshape(len(design), -1)
        solution, residuals = fitting.without_nans(
            design, columns, rcond, has_residuals=self._has_residuals
        )
        rank = np.linalg.matrix_rank(design, rtol=rcond)
        return solution.reshape(-1, *self.shape[1:]), residuals, rank, None
