"""The gradient of a sparse array's product with a dense one."""

from typing import Any

from teletensor._gradients.rules.packs import pack_gradient
from teletensor._handles.handle import TensorHandle
from teletensor.scipy.sparse import _held


@pack_gradient("scipy.sparse.matmul")
def _matmul(g: Any, result: Any, like: Any, given: Any, y: Any) -> list[tuple[Any, Any]]:
    if not isinstance(y, TensorHandle) or len(given["shape"]) != 2 or g.dtype.kind == "c":
        return []
    x = _held.made(given["kind"], given["shape"], given["parts"])

    def of_data() -> Any:
        rows, columns = x.tocoo(copy=False).coords  # which are in the data's order
        products = g[rows] * y[columns]
        return products.sum(axis=1) if y.ndim == 2 else products

    return [(y, lambda: x.T @ g), *[(x.data, of_data)] * (x.format != "dia")]
