"""For working out the specs of results without waiting."""

from typing import Any

import numpy as np

from teletensor._handles.apply import as_whole, find_target, handles_in, upload
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import dtypes, specs
from teletensor_protocol.specs import Spec


def as_array(x: Any) -> Any:
    """A handle, or else an ndarray."""
    if handles_in(x):
        return as_whole(upload(x, find_target([x])))
    return x if isinstance(x, TensorHandle) else np.asanyarray(x)


def spec_of(x: Any) -> Spec:
    x = as_array(x)
    return x._spec if isinstance(x, TensorHandle) else specs.spec_of(x, dtypes.canonical(x.dtype))


def of_rank(rank: int | None, dtype: Any = None) -> Spec:
    return specs.dense(None if rank is None else (None,) * rank, dtype)


def scalar(dtype: Any = None) -> Spec:
    return specs.dense((), dtype)._replace(form=specs.NUMPY_SCALAR)
