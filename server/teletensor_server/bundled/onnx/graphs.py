"""Checks an ONNX model, and rewrites it so that onnxruntime has no reason to touch a file."""

import contextlib
import math
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

import onnx
from google.protobuf.message import DecodeError, EncodeError, Message

from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidValueError, UnsupportedError, quote

MAX_BYTES = 2**31 - 1  # of a protobuf message
STANDARD_DOMAINS = ("", "ai.onnx")
_DOMAINS = (*STANDARD_DOMAINS, "ai.onnx.ml", "com.microsoft", "com.microsoft.nchwc")
# These hold compiled code, or name a file, a library or a Python function.
_FORBIDDEN_OPS = ("EPContext", "Snpe", "ATen", "PythonOp", "PythonOpGrad", "TritonOp")
_LOCALE = re.compile(rb"(\w[\w.@-]*)?")  # the C library would take anything else as a path
_MAX_FILES = 10_000
_INLINE_BYTES = 4096  # onnxruntime reads shapes and the like before it takes external weights


def parse(data: Array) -> Any:
    model = onnx.ModelProto()
    try:
        model.ParseFromString(data.data)
    except (DecodeError, RecursionError):
        raise InvalidValueError("it is not an ONNX model, or is damaged") from None
    if not model.graph.output:
        raise InvalidValueError("it is not an ONNX model, or has no outputs")
    model.DiscardUnknownFields()  # onnxruntime might know one, and it would pass unchecked
    del model.metadata_props[:]  # these can hold a session's options
    del model.training_info[:]
    return model


def serialize(model: Any) -> bytes:
    with contextlib.suppress(EncodeError, ValueError):
        if len(text := model.SerializeToString()) <= MAX_BYTES:
            return bytes(text)
    raise UnsupportedError(
        "weights beyond 2 GiB have to be initializers of the main graph, and need a recent "
        "onnxruntime"
    )


def _every(kind: type, message: Any) -> Iterator[Any]:
    """By the descriptors, so that no place is missed that a later format adds."""
    if isinstance(message, kind):
        yield message
    if not isinstance(message, onnx.TensorProto):
        for field, value in message.ListFields():
            if field.message_type:
                for member in [value] if isinstance(value, Message) else value:
                    yield from _every(kind, member)


def _external(message: Any) -> list[Any]:
    return [x for x in _every(onnx.TensorProto, message) if x.data_location == x.EXTERNAL]


def _place(tensor: Any) -> dict[str, str]:
    place = {x.key: x.value for x in tensor.external_data}
    if not (isinstance(place.get("location"), str) and place["location"]):
        raise InvalidValueError(f"the tensor {quote(tensor.name)} is external, and names no file")
    return place


def files_named_in(model: Any) -> list[str]:
    names = sorted({_place(x)["location"] for x in _external(model)})
    if len(names) > _MAX_FILES:
        raise InvalidValueError(f"its weights are in over {_MAX_FILES:,} files")
    return names


def check_operators(model: Any) -> None:
    own = {(x.domain, x.name) for x in model.functions}
    for node in _every(onnx.NodeProto, model):
        if node.op_type in _FORBIDDEN_OPS:
            raise UnsupportedError(
                f"the operator {node.op_type} would load code, which the server does not allow: "
                "export the model with standard operators"
            )
        if node.domain not in _DOMAINS and (node.domain, node.op_type) not in own:
            raise UnsupportedError(
                f"{quote(node.op_type)} of {quote(node.domain)} is a custom operator, and the "
                "server loads no library of those: export the model with standard operators"
            )
        for x in node.attribute if node.op_type == "StringNormalizer" else ():
            if x.name == "locale" and (x.ref_attr_name or not _LOCALE.fullmatch(x.s)):
                raise UnsupportedError("a StringNormalizer's locale has to be a plain name")


def attach_weights(model: Any, files: Mapping[str, Array], *, copies_all: bool) -> dict[str, Array]:
    """Gives the buffers that the model's external tensors now name, to be handed over in memory.

    onnxruntime takes only the main graph's initializers that way, so the others are copied in.
    """
    stem = os.urandom(16).hex()  # for names that no file has
    buffers: dict[str, Array] = {}
    large = []
    for tensor in () if copies_all else model.graph.initializer:
        is_external = tensor.data_location == tensor.EXTERNAL
        if is_external and len(data := _bytes_of(tensor, files)) > _INLINE_BYTES:
            large.append((tensor, data))
            tensor.ClearField("data_location")
    for tensor in _external(model):
        tensor.raw_data = _bytes_of(tensor, files).tobytes()
        tensor.ClearField("data_location")
    for tensor in _every(onnx.TensorProto, model):
        del tensor.external_data[:]
    for tensor, data in large:
        buffers[name := f"{stem}-{len(buffers)}"] = data
        tensor.data_location = tensor.EXTERNAL
        tensor.ClearField("raw_data")
        tensor.external_data.add(key="location", value=name)
        tensor.external_data.add(key="length", value=str(len(data)))
    return buffers


def _bytes_of(tensor: Any, files: Mapping[str, Array]) -> Array:
    place, subject = _place(tensor), f"the tensor {quote(tensor.name)}"
    if (file := files.get(place["location"])) is None:
        raise InvalidValueError(f"{subject} is in {quote(place['location'])}, which was not loaded")
    try:
        offset, length = int(place.get("offset", 0)), int(place.get("length", 0))
    except ValueError:
        raise InvalidValueError(f"the offset or the length of {subject} is no number") from None
    length = length or _size(tensor)
    if min(offset, length) < 0 or offset + length > len(file):
        raise InvalidValueError(
            f"{subject} has {length:,} bytes at offset {offset:,} of {quote(place['location'])}, "
            f"which holds {len(file):,}"
        )
    return file[offset : offset + length]


def _size(tensor: Any) -> int:
    if tensor.data_type not in onnx.helper.get_all_tensor_dtypes():
        raise InvalidValueError(f"the tensor {quote(tensor.name)} has no known type")
    packed = re.search(r"(?:INT|FLOAT)([246])(?!\d)", tensor.DataType.Name(tensor.data_type))
    itemsize = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    return int(-(-math.prod(tensor.dims) * (int(packed[1]) if packed else 8 * itemsize) // 8))


def unzip_maps(model: Any) -> dict[str, str]:
    """Puts each ZipMap's matrix in the place of its output. Gives the old names by the new."""
    graph, replaced = model.graph, {}
    producers = {name: node for node in graph.node for name in node.output}
    taken = {x.name for x in graph.output}
    for output in graph.output:
        node = producers.get(output.name)
        if node and node.op_type == "ZipMap" and node.input and node.input[0] not in taken:
            replaced[node.input[0]] = output.name
            output.name = node.input[0]
            output.type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None))
            taken.add(output.name)
    return replaced
