"""A source as an array that xarray can join and align without reading it."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import UnsupportedError
from teletensor_server.backends.sources import formulas, joins, source, views
from teletensor_server.backends.sources.kernels import rearranging
from teletensor_server.backends.sources.leaves import InMemory
from teletensor_server.backends.sources.source import Reading, Source
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.formats import blocks, parts

_COMPARED_BYTES = 64 << 20
_COPIES = 4  # in a comparison


class Unread(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, elements: Source, job: Job) -> None:
        self.source, self._job = elements, job
        self.shape, self.dtype, self.ndim = elements.shape, elements.dtype, elements.ndim
        self.size = elements.size

    def _like(self, elements: Source) -> "Unread":
        return Unread(elements, self._job)

    def astype(self, dtype: Any, **options: Any) -> Any:
        if np.dtype(dtype).kind in "OSUT":
            return np.asarray(self).astype(dtype)
        return self._like(formulas.cast(self.source, np.dtype(dtype)))

    def transpose(self, axes: Sequence[int]) -> "Unread":
        return self._like(views.transposed(self.source, axes))

    def __getitem__(self, key: Any) -> Any:
        terms = key if isinstance(key, tuple) else (key,)
        if not any(isinstance(term, np.ndarray) for term in terms):
            is_empty = 0 in parts.shape_after(self.shape, terms)
            return self._empty()[key] if is_empty else self._like(parts.indexed(self.source, terms))
        # xarray aligns with an array for each of some neighbouring axes, crossed by `np.ix_`.
        x = self.source
        for axis, term in enumerate(term for term in terms if term is not ...):
            if isinstance(term, np.ndarray):
                if not term.size:
                    return self._empty()[key]
                x = rearranging.taken(x, axis, term.ravel() % x.shape[axis])
            else:
                x = parts.indexed(x, (*[slice(None)] * axis, term))
        return self._like(x)

    def _empty(self) -> Array:
        return np.broadcast_to(np.zeros((), self.dtype), self.shape)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        """xarray compares a variable that files have in common."""
        if (x := self.source).nbytes > _COMPARED_BYTES:
            raise UnsupportedError(
                f"combining the files would read all of {x.file} and others, to compare a variable "
                "that they share: pass concat_dim=, or leave it out with drop_variables="
            )
        with blocks.reserving(self._job, _COPIES * x.nbytes):
            return np.asarray(source.read(x, x.whole, sys.maxsize, Reading(self._job)), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*map(_read, inputs), **options)

    def __array_function__(
        self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any
    ) -> Any:
        if function is np.result_type:
            return function(*(x.dtype if isinstance(x, Unread) else x for x in args))
        if function is np.transpose:
            return self.transpose(*args[1:], **kwargs)
        if function is np.broadcast_to:
            return self._like(views.broadcast(self.source, *args[1:], **kwargs))
        if function is np.where and self.size:
            dtype = np.result_type(*args[1:])
            return self._like(formulas.Mapped(np.where, list(map(_source_of, args)), dtype))
        if function is np.concatenate:
            dtype, axis = np.result_type(*args[0]), kwargs.get("axis", (*args, 0)[1])
            pieces = [formulas.cast(_source_of(x), dtype) for x in args[0] if x.size]
            return self._like(joins.joined(pieces, axis))
        return function(*map(_read, args), **kwargs)


def _read(x: Any) -> Any:
    if isinstance(x, list | tuple):
        return type(x)(map(_read, x))
    return np.asarray(x) if isinstance(x, Unread) else x


def _source_of(x: Any) -> Source:
    if isinstance(x, Unread):
        return x.source
    x = np.asarray(x)
    # A mask that was broadcast takes no more room on its way to a cluster.
    stored = x[(*(slice(None if stride else 1) for stride in x.strides), ...)]
    return views.broadcast(InMemory(stored.copy()), x.shape)
