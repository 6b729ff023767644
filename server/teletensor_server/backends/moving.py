"""Takes values between devices, and to and from NumPy's arrays in the server's own memory."""

from typing import Any

from teletensor_protocol import specs, tensors
from teletensor_protocol.v1.data_pb2 import Tensor
from teletensor_server.backends.device import HOST, Device, unplaced
from teletensor_server.backends.on_numpy import kernels
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Account, Value, counted_bytes, peek


def device_of(value: Value) -> Device:
    """Enough to work on its array. Only the back end knows a plain device by name."""
    return value.spec.device or HOST


def is_on_host(value: Value) -> bool:
    return value.spec.device is None or value.spec.device.is_numpy


def on_host(value: Value, account: Account) -> Value:
    """The same elements as a NumPy array, which is only to be read while its Value is held."""
    if is_on_host(value):
        return value
    device, spec = device_of(value), unplaced(value.spec)
    local = Value(account, spec, 0 if device.is_in_host_memory else spec.nbytes, value)
    local.array = array = device.to_numpy(value.array)
    # A device lays its arrays out as it likes, and the client was told of NumPy's layout.
    if spec == specs.compacted(spec) and not array.transpose(spec.order).flags.c_contiguous:
        local = Value(account, spec, spec.nbytes)
        local.array = kernels.copy(array, order=spec.order)
    return local


def to_device(value: Value, device: Device) -> Value:
    """Moves a NumPy array that nobody else has yet, without a copy if that can be."""
    if device.placed(value.spec) is not value.spec:
        replace_array(value, device.from_numpy(value.array), device)
    return value


def replace_array(value: Value, array: Any, device: Device) -> None:
    value.array, value.spec = array, device.placed(value.spec)
    value.charge(counted_bytes(value.spec) - value.nbytes)


def copy_to(device: Device, value: Value, job: Job) -> Value:
    spec, source = device.placed(value.spec), device_of(value)
    copy = Value(job.account, spec, spec.nbytes)  # it may pass through the server's memory
    replace_array(copy, device.receive(value.array, source), device)
    return copy


def header(value: Value) -> Tensor:
    if is_on_host(value):
        return tensors.encode_header(peek(value), value.spec.dtype)
    return tensors.header_of(value.spec)


def summary(value: Value) -> str:
    return device_of(value).summarize(peek(value))
