"""Matrix products and linear algebra."""

import string
from typing import Any, Literal

import numpy as np

from teletensor._array import creation
from teletensor._tensorflow import values
from teletensor._tensorflow.data_types import INEXACT, NUMBER, TypeName
from teletensor._tensorflow.ops._op import Register, Takes, op
from teletensor._tensorflow.values import Value, known_int, known_ints, known_shape
from teletensor_protocol.errors import InvalidValueError, UnsupportedError


def _product(names: str, signature: str, **options: Any) -> Register:
    return op(names, signature, takes=Takes.HANDLES, **options)


@_product("MatMul", "a: T, b: T -> product: T", ignored="grad_a grad_b", T=NUMBER)
def _mat_mul(a: Value, b: Value, *, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    if a.ndim != 2 or b.ndim != 2:
        raise InvalidValueError(f"takes two matrices, not shapes {a.shape} and {b.shape}")
    return (a.T if transpose_a else a) @ (b.T if transpose_b else b)


def _matrices(x: Value, adjoint: bool = False) -> Value:
    if x.ndim < 2:
        raise InvalidValueError(f"expected a stack of matrices, not shape {x.shape}")
    if not adjoint:
        return x
    return (x.conj() if x.dtype.kind == "c" else x).mT


@_product("BatchMatMul BatchMatMulV2", "x: T, y: T -> output: T", ignored="grad_x grad_y", T=NUMBER)
def _batch_mat_mul(x: Value, y: Value, *, adj_x: bool = False, adj_y: bool = False) -> Value:
    return _matrices(x, adj_x) @ _matrices(y, adj_y)


@_product("BatchMatMulV3", "x: Ta, y: Tb -> output: Tout", ignored="grad_x grad_y", Tout=NUMBER)
def _batch_mat_mul_v3(
    x: Value, y: Value, *, Tout: TypeName, adj_x: bool = False, adj_y: bool = False
) -> Value:
    x, y = x.astype(Tout, copy=False), y.astype(Tout, copy=False)
    return _batch_mat_mul(x, y, adj_x=adj_x, adj_y=adj_y)


@_product("Einsum", "inputs: N*T -> output: T", T=NUMBER)
def _einsum(inputs: list[Value], *, equation: str) -> Value:
    operands, arrow, output = equation.replace(" ", "").partition("->")
    repeats = [i for i, label in enumerate(output) if label != "." and label in output[:i]]
    if not repeats:
        return np.einsum(equation, *inputs, optimize=len(inputs) > 1)
    # A label that the output repeats spreads the result along a diagonal, which NumPy refuses.
    at = repeats[-1]
    label, rest = output[at], output[:at] + output[at + 1 :]
    result = _einsum(inputs, equation=operands + arrow + rest)
    first = rest.index(label)
    length = known_shape(result)[first - len(rest) if "." in rest[:first] else first]
    spare = next(letter for letter in string.ascii_letters if letter not in rest)
    eye = creation.eye(length, dtype=result.dtype, device=values.device())
    return np.einsum(f"{rest},{label}{spare}->{rest[:at]}{spare}{rest[at:]}", result, eye)


@_product("Cholesky", "input: T -> output: T", T=INEXACT)
def _cholesky(x: Value) -> Value:
    return np.linalg.cholesky(x)


@_product("MatrixDeterminant", "input: T -> output: T", T=INEXACT)
def _determinant(x: Value) -> Value:
    return np.linalg.det(x)


@_product("MatrixInverse", "input: T -> output: T", T=INEXACT)
def _inverse(x: Value, *, adjoint: bool = False) -> Value:
    return np.linalg.inv(_matrices(x, adjoint))


@_product("MatrixSolve", "matrix: T, rhs: T -> output: T", T=INEXACT)
def _solve(matrix: Value, rhs: Value, *, adjoint: bool = False) -> Value:
    return np.linalg.solve(_matrices(matrix, adjoint), _matrices(rhs))


@_product("MatrixBandPart", "input: T, $num_lower: Tindex, $num_upper: Tindex -> band: T")
def _band_part(x: Value, num_lower: Value, num_upper: Value) -> Value:
    lower, upper = known_int(num_lower), known_int(num_upper)
    x = _matrices(x) if lower < 0 else np.triu(_matrices(x), -lower)
    return x if upper < 0 else np.tril(x, upper)


_Alignment = Literal["LEFT_RIGHT", "RIGHT_LEFT", "LEFT_LEFT", "RIGHT_RIGHT"]


def _one_diagonal(k: Value) -> int:
    if len(offsets := set(known_ints(k))) != 1:
        raise UnsupportedError(f"a band of diagonals, k={known_ints(k)}, is not supported")
    return offsets.pop()


@_product("MatrixDiagPartV3", "input: T, $k: int32, padding_value: T -> diagonal: T")
def _diag_part(x: Value, k: Value, _: Value, *, align: _Alignment = "RIGHT_LEFT") -> Value:
    return np.diagonal(x, _one_diagonal(k), -2, -1)


@_product(
    "MatrixDiagV3",
    "diagonal: T, $k: int32, $num_rows: int32, $num_cols: int32, padding_value: T -> output: T",
)
def _diag(
    diagonal: Value, k: Value, *sizes_and_padding: Value, align: _Alignment = "RIGHT_LEFT"
) -> Value:
    *sizes, padding = sizes_and_padding
    offset, length = _one_diagonal(k), known_shape(diagonal)[-1]
    least = length + max(-offset, 0), length + max(offset, 0)
    given = list(map(known_int, sizes))
    unset = (max(least),) * 2 if given == [-1, -1] else least
    rows, columns = (default if n == -1 else n for n, default in zip(given, unset, strict=True))
    return _with_diagonal(padding, diagonal, offset, rows, columns)


@_product("MatrixSetDiagV3", "input: T, diagonal: T, $k: int32 -> output: T")
def _set_diag(x: Value, diagonal: Value, k: Value, *, align: _Alignment = "RIGHT_LEFT") -> Value:
    return _with_diagonal(x, diagonal, _one_diagonal(k), *known_shape(_matrices(x))[-2:])


def _with_diagonal(rest: Value, diagonal: Value, offset: int, rows: int, columns: int) -> Value:
    length, start = known_shape(diagonal)[-1], max(offset, 0)
    if length != min(rows + min(offset, 0), columns - start):
        raise InvalidValueError(f"diagonal {offset} of {rows} by {columns} is not {length} long")
    widths = [(0, 0)] * (diagonal.ndim - 1) + [(start, columns - start - length)]
    is_on = creation.eye(rows, columns, offset, bool, device=values.device())
    return np.where(is_on, np.pad(diagonal, widths)[..., None, :], rest)
