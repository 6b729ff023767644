"""Extreme values, and mutations of any message. `r` is a seeded `random.Random`."""

import math

import numpy as np
from google.protobuf.descriptor import FieldDescriptor as Field

from support import DTYPES
from teletensor_protocol import literals, tensors
from teletensor_protocol.attributes import FunctionName
from teletensor_protocol.v1 import data_pb2

# A size is either cheap or beyond the server's memory. Those between are valid, and only slow.
SMALL = [0, 1, -1, 2, -2, 3, 5, 7, 8, 63, 64, 65, 127, -129, 256]
LARGE = [2**31 - 1, 2**31, -(2**31), 2**32, 2**32 + 1, 2**40, 2**53 + 1, 2**61, 2**62]
LARGE += [2**63 - 1, -(2**63), -(2**63) + 1]
HUGE = [2**63, 2**64 - 1, 2**64, -(2**64), 10**30, 2**1024, -(2**4000), 2**70_000]
FLOATS = [0.0, -0.0, 0.5, -1.5, 1 + 2**-52, 1e-320, 1e-30, 1e19, 1e308, -1e308]
FLOATS += [math.inf, -math.inf, math.nan]
TEXTS = ["", " ", "\0", "a\0b", "\n", "a\r\nERROR forged", "\x1b[2J", "%s%n", "{0.__class__}", ":"]
TEXTS += ["__class__", "é", "\u202e", "\U0001d7d9", "٣", ".", "..", "*", "[", "\\", "@"]
TEXTS += ["a/b", "x" * 257]
TEXTS += ["9" * 5000, "é" * 9000, "-1", "0x", "None", "...", "::0", "1:2:3:4", "x:99999999999"]
NOT_DTYPES = ["", "object", "O", "U9", "V999999999", "f8,f8", "(9999,9999)f8", "M8[s/0]", "float"]
NOT_DTYPES += ["float128", "bfloat16", "Float64", ">f8"]
SHAPES = [(), (0,), (1,), (2,), (7,), (0, 0), (3, 0), (0, 3), (1, 1), (2, 2), (5, 5), (1, 1, 1)]
SHAPES += [(2, 5, 7), (2, 0, 7), (2, 3, 3, 2), (1,) * 32, (1,) * 33, (1,) * 64, (2,) * 7]
# These cost nothing to send.
EMPTY_GIANTS = [(0, 2**40), (2**40, 0), (2**28, 0, 2**28), (2**40, 0, 0), (0, *(2,) * 50)]
EMPTY_GIANTS += [(0, 2**12), (2**12, 0), (2**6, 0, 2**6), (2**12, 0, 0), (0, *(2,) * 10)]
GIANTS = [(2**40,), (2**28, 2**28), (2,) * 40, (2, 1) * 14, (1, 2) * 14, tuple(range(4, 20))]
NOT_SHAPES = [(-2,), (3, -(2**63)), (2**62, 2**62), (2**32, 2**32), (2**63 - 1, 2), (1,) * 65]


def integer(r):
    return r.choice(r.choices([SMALL, LARGE, HUGE], [6, 4, 1])[0])


def scalar(r):
    kinds = [integer(r), r.choice(HUGE), r.choice(FLOATS), complex(*r.choices(FLOATS, k=2)), True]
    return r.choices(kinds, [4, 1, 3, 1, 1])[0]


def integers(r):
    count = r.choice([0, 1, 1, 2, 2, 3, 4, 64, 65, 300])
    return [integer(r)] * count if r.random() < 0.4 else [integer(r) for _ in range(count)]


def array(r, shape, dtype, *, is_tame=False):
    """Tame integers are valid indices. Other values are the dtype's extremes, or any bytes."""
    size, dtype = math.prod(shape), np.dtype(dtype)
    if is_tame:
        values = np.arange(size) % 2 if dtype.kind in "biu" else np.sqrt(np.arange(size) + 1.0)
    elif r.random() < 0.2:
        values = np.frombuffer(r.randbytes(size * dtype.itemsize), dtype)
    elif dtype.kind in "iu":
        limits = np.iinfo(dtype)
        pool = [
            n for n in (*SMALL, *LARGE, limits.min, limits.max) if limits.min <= n <= limits.max
        ]
        values = np.array(r.choices(r.sample(pool, r.randint(1, 3)), k=size), dtype)
    else:
        values = np.array(r.choices(r.sample([*FLOATS, 1, 2], r.randint(1, 3)), k=size))
    with np.errstate(all="ignore"):
        return values.astype(dtype).reshape(shape)


def any_array(r):
    shape = r.choice(EMPTY_GIANTS if r.random() < 0.15 else SHAPES)
    return array(r, shape, r.choice(DTYPES), is_tame=r.random() < 0.5)


def tensor(values):
    message = data_pb2.Tensor()
    tensors.write(message, values, values.dtype)
    return message


def literal(value):
    """As a client in another language may write it, with no check on the way."""
    if isinstance(value, data_pb2.Literal):
        return value
    if isinstance(value, list):
        return data_pb2.Literal(list_value={"items": map(literal, value)})
    if type(value) is int and value not in literals.INT64_RANGE:
        return data_pb2.Literal(big_int_value=hex(value))
    return literals.encode(value)


def bad_header(r):
    fields = r.choice(
        [
            {"dtype": r.choice(NOT_DTYPES)},
            {"shape": r.choice([*NOT_SHAPES, (-1,), (2**40,), (2**20, 2**20)])},
            {"order": r.choice([(0,), (0, 0), (1, 2), (0, 1, 2), (2**32 - 1, 0)])},
        ]
    )
    return data_pb2.Tensor(**{"dtype": "float64", "shape": (2, 3), **fields})


def bad_tensor(r):
    if r.random() < 0.3:
        return data_pb2.Tensor(dtype="float64", shape=(2, 3), data=bytes(r.choice([0, 1, 47, 49])))
    message = bad_header(r)
    message.data = bytes(48)
    return message


def bad_literal(r):
    return r.choice(
        [
            data_pb2.Literal(),
            data_pb2.Literal(big_int_value=r.choice(["", "0x", "g", "1.5", "-", "\0"])),
            data_pb2.Literal(dtype_value=r.choice(NOT_DTYPES)),
            data_pb2.Literal(tensor_value=bad_tensor(r)),
            literal([[1]]),
            literal([data_pb2.Literal()]),
        ]
    )


def any_value(r):
    return r.choice(
        [
            lambda: scalar(r),
            lambda: integers(r),
            lambda: any_array(r),
            lambda: r.choice([*TEXTS, *NOT_DTYPES]),
            lambda: r.choice([*TEXTS, *NOT_DTYPES]).encode(),
            lambda: r.choice(DTYPES),
            lambda: r.choice([*SHAPES, *GIANTS, (None,), (None, 2)]),
            lambda: FunctionName(r.choice(["double", "stop", "", "nothing"])),
            lambda: [r.choice([scalar(r), r.choice(TEXTS), any_array(r)]) for _ in range(3)],
            lambda: bad_literal(r),
        ]
    )()


_RANGES = {
    Field.CPPTYPE_INT32: range(-(2**31), 2**31),
    Field.CPPTYPE_ENUM: range(-(2**31), 2**31),
    Field.CPPTYPE_UINT32: range(2**32),
    Field.CPPTYPE_INT64: range(-(2**63), 2**63),
    Field.CPPTYPE_UINT64: range(2**64),
}


def _for_field(r, field, old, words):
    if field.cpp_type in _RANGES:
        pool = [old + 1, old - 1] * 5 + [-old, *SMALL, *LARGE, 2**32 - 1, 2**63, 2**64 - 1]
        return r.choice([n for n in pool if n in _RANGES[field.cpp_type]])
    if field.type == Field.TYPE_STRING:
        return r.choice([r.choice(TEXTS), r.choice(words), old + r.choice(TEXTS), old[:-1]])
    if field.type == Field.TYPE_BYTES:
        return r.choice([b"", old[:-1], old + b"\xff", r.randbytes(len(old)), old * 2])
    return not old if field.type == Field.TYPE_BOOL else r.choice(FLOATS)


def walk(message):
    """The message, and every message inside it."""
    yield message
    for field, value in message.ListFields():
        if field.message_type is None:
            continue
        if field.message_type.GetOptions().map_entry:
            value = [value[key] for key in sorted(value)]
        for part in [value] if hasattr(value, "ListFields") else value:
            yield from walk(part)


def mutate_field(r, message, words):
    """Changes one field, at any depth. `words` are names that mean something to the server."""
    places = [(part, field) for part in walk(message) for field in part.DESCRIPTOR.fields]
    # Without its attachment a request gets nowhere, and other cases see to that.
    places = [(part, field) for part, field in places if field.name != "attachment"]
    in_use = [(part, field) for part, field in places if field in dict(part.ListFields())]
    if not places:
        return
    part, field = r.choice(in_use if in_use and r.random() < 0.6 else places)
    old = getattr(part, field.name)
    if r.random() < 0.1:
        part.ClearField(field.name)
    elif field.message_type and field.message_type.GetOptions().map_entry:
        old[r.choice([*sorted(old), "axis", r.choice(TEXTS)])].CopyFrom(literal(any_value(r)))
    elif hasattr(old, "ListFields"):
        old.SetInParent()
        mutate_field(r, old, words)
    elif hasattr(old, "extend"):
        _mutate_list(r, field, old, words)
    else:
        setattr(part, field.name, _for_field(r, field, old, words))


def _mutate_list(r, field, items, words):
    at = r.randrange(len(items)) if items else None
    how = "add" if at is None else r.choice(["add", "drop", "repeat", "change", "change"])
    if how == "drop":
        del items[at]
    elif how == "repeat":
        items.extend([items[at]] * r.choice([1, 2, 70]))
    elif field.message_type:
        mutate_field(r, items.add() if how == "add" else items[at], words)
    elif how == "add":
        items.append(_for_field(r, field, "" if field.type == Field.TYPE_STRING else 0, words))
    else:
        items[at] = _for_field(r, field, items[at], words)


def mutate_bytes(r, data):
    data = bytearray(data)
    for _ in range(r.choice([1, 1, 2, 5])):
        at = r.randint(0, len(data))
        stop = min(at + r.choice([1, 1, 2, 9]), len(data))
        data[at:stop] = r.choice(
            [
                bytes(byte ^ 1 << r.randrange(8) for byte in data[at:stop]),
                r.randbytes(stop - at or 3),
                b"\xff" * (stop - at),
                bytes(stop - at),
                data[at:stop] * 2,
                b"",
            ]
        )
    return bytes(data[: r.randint(0, len(data))] if r.random() < 0.1 else data)


def unparsable(r, data):
    """Ends in a length past the end, an endless number, no wire type, or groups too deep."""
    return data + r.choice([b"\x7a\x7fab", b"\x78" + b"\xff" * 11, b"\x7f", b"\x7b" * 5000])
