"""A caller of the RPC `Call` that uses nothing of the client."""

import contextlib

import grpc
import numpy as np
import pytest

import teletensor as tt
from teletensor_protocol.v1 import service_pb2_grpc
from teletensor_protocol.v1.calling_pb2 import CallRequest, ListFunctionsRequest


def as_bytes(array, **fields):
    return {"dtype": str(array.dtype), "shape": array.shape, "data": array.tobytes(), **fields}


def as_array(result):
    dtype = np.dtype(result.dtype)
    if result.data:
        return np.frombuffer(result.data, dtype).reshape(result.shape)
    numbers = np.array(result.integers or result.values)
    if dtype.kind in "cMm":
        numbers = numbers.view("c16") if dtype.kind == "c" else numbers.astype("i8")
    return numbers.astype(dtype).reshape(result.shape)


def register(ctx, name, body, *specs):
    """Each spec is a shape and a dtype."""
    ctx.register_function(tt.function(body).trace(*(tt.TensorSpec(*x) for x in specs)), name)


class Caller:
    """An input is a dict of fields, a list of `values`, or an array, which goes as bytes."""

    def __init__(self, channel, metadata, context):
        self.stub = service_pb2_grpc.TeletensorStub(channel)
        self.metadata, self.context = metadata, context

    def start(self, function, *inputs, timeout=60, **fields):
        inputs = [as_bytes(x) if isinstance(x, np.ndarray) else x for x in inputs]
        inputs = [{"values": x} if isinstance(x, list) else x for x in inputs]
        request = CallRequest(context=self.context, function=function, inputs=inputs, **fields)
        return self.stub.Call.future(request, timeout, self.metadata)

    def results(self, function, *inputs, **fields):
        return list(self.start(function, *inputs, **fields).result().results)

    def __call__(self, function, *inputs, **fields):
        """Its one result."""
        [result] = self.results(function, *inputs, **fields)
        return as_array(result)

    def signatures(self):
        request = ListFunctionsRequest(context=self.context)
        return {x.name: x for x in self.stub.ListFunctions(request, 60, self.metadata).functions}


@contextlib.contextmanager
def refused(code, *words):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert caught.value.code().name == code, caught.value.details()
    assert all(x in caught.value.details() for x in words), caught.value.details()
