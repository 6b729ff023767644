"""Ops on resources, each of which is a `tt.Variable`."""

from typing import Any

import numpy as np

from teletensor._tensorflow.data_types import INTEGER, NUMBER, TypeName
from teletensor._tensorflow.ops._op import Register, Takes, op
from teletensor._tensorflow.ops.elementwise import check_same_shapes
from teletensor._tensorflow.ops.gathering import checked, gather, gather_nd, scatter
from teletensor._tensorflow.values import Value, known_shape
from teletensor_protocol.errors import InvalidTypeError


def _stateful(names: str, signature: str, **options: Any) -> Register:
    return op(names, signature, takes=Takes.HANDLES, is_stateful=True, **options)


def check_holds(variable: Value, dtype: Any) -> None:
    if variable.dtype != dtype:
        raise InvalidTypeError(f"the variable must be {dtype}, not {variable.dtype}")


@_stateful("ReadVariableOp", "resource: resource -> value: dtype")
def _read(variable: Value, *, dtype: TypeName) -> Value:
    check_holds(variable, dtype)
    return variable.read_value()


def _assignment(name: str, method: str, **options: Any) -> None:
    @_stateful(name, "resource: resource, value: dtype ->", **options)
    def kernel(variable: Value, value: Value) -> None:
        check_holds(variable, value.dtype)
        check_same_shapes(variable, value)
        getattr(variable, method)(value)


_assignment("AssignVariableOp", "assign", ignored="validate_shape")
_assignment("AssignAddVariableOp", "assign_add", dtype=NUMBER)
_assignment("AssignSubVariableOp", "assign_sub", dtype=NUMBER)


@_stateful("VariableShape", "input: resource -> output: out_type", out_type=INTEGER)
def _variable_shape(variable: Value, *, out_type: TypeName = "int32") -> Value:
    return known_shape(variable)


@_stateful("VarIsInitializedOp", "resource: resource -> is_initialized: bool")
def _is_initialized(variable: Value) -> Value:
    """A `tt.Variable` has a value from the start."""
    return True


_PICKING = "resource: resource, $indices: Tindices -> output: dtype"


@_stateful("ResourceGather", _PICKING, ignored="validate_indices")
def _gather(variable: Value, indices: Value, *, dtype: TypeName, batch_dims: int = 0) -> Value:
    count = batch_dims + len(known_shape(indices)) if batch_dims < 0 else batch_dims
    return gather(_read(variable, dtype=dtype), indices, count, count)


@_stateful("ResourceGatherNd", _PICKING)
def _gather_nd(variable: Value, indices: Value, *, dtype: TypeName) -> Value:
    return gather_nd(_read(variable, dtype=dtype), indices)


def _scatter(name: str, combine: np.ufunc | None) -> None:
    @_stateful(
        f"ResourceScatter{name}", "resource: resource, $indices: Tindices, updates: dtype ->"
    )
    def kernel(variable: Value, indices: Value, updates: Value, *, dtype: TypeName) -> None:
        check_holds(variable, dtype)
        scatter(variable, (checked(indices, len(variable)),), updates, combine)


_scatter("Update", None)
_scatter("Add", np.add)
_scatter("Sub", np.subtract)


@_stateful(
    "ResourceApplyGradientDescent", "var: resource, alpha: T, delta: T ->", ignored="use_locking"
)
def _gradient_descent(variable: Value, rate: Value, gradient: Value) -> None:
    check_holds(variable, gradient.dtype)
    check_same_shapes(variable, gradient)
    variable.assign_sub(rate * gradient)
