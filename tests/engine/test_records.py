"""Batches written word by word, with windows and elements as inputs. NumPy is the oracle."""

import itertools

import numpy as np
import pytest

from teletensor_protocol import PROTOCOL_VERSION, literals, tensors
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_protocol.v1 import service_pb2_grpc


class Cut:
    """`view`, which is of `base`, as a part of the tensor that holds a copy of `base`."""

    def __init__(self, tensor, base, view=None, *, words=None, source="WINDOW"):
        self.source, self.order = source, np.argsort([-x for x in base.strides]).tolist()
        if words is None:
            start = (view.ctypes.data - base.ctypes.data) // base.itemsize
            words = [start, *view.shape, *(x // base.itemsize for x in view.strides)]
        self.words, self.rank = [tensor, *words], len(words) // 2


def element(tensor, base, *index):
    return Cut(tensor, base, base[(*index, ...)], source="ELEMENT")


class Tensor(int):
    """An id."""


class Writer:
    """Gathers records into a batch, and sends it on a stream of its own."""

    def __init__(self, server, channel):
        self._stub, self._metadata = service_pb2_grpc.TeletensorStub(channel), server.metadata
        request = pb.CreateContextRequest(protocol_version=PROTOCOL_VERSION)
        self._attachment = self._stub.CreateContext(request, 60, self._metadata).attachment
        self._ids, self._numbers = map(Tensor, itertools.count(1)), {}
        self.batch = pb.Batch(sequence=1)

    def command(self, **command):
        self.batch.code.extend([0, len(self.batch.commands)])
        self.batch.commands.add(**command)

    def put(self, array):
        put = pb.Put(id=(tensor := next(self._ids)))
        tensors.write(put.tensor, array, array.dtype)
        self.command(put=put)
        return tensor

    def op(self, name, *inputs, free=(), **attrs):
        define, words = pb.Define(op=name, outputs=[{}]), []
        for key, value in attrs.items():
            define.attrs[key].CopyFrom(literals.encode(value))
        for x in inputs:
            if isinstance(x, Cut):
                define.inputs.append(x.source)
                define.windows.add(rank=x.rank, order=x.order)
                words += x.words
            elif type(x) is float:
                define.inputs.append("FLOAT")
                words.append(len(self.batch.floats))
                self.batch.floats.append(x)
            else:
                define.inputs.append("TENSOR" if type(x) is Tensor else "INT")
                words.append(x)
        key = define.SerializeToString(deterministic=True)
        if key not in self._numbers:
            define.number = self._numbers[key] = len(self._numbers) + 1
            self.command(define=define)
        output = next(self._ids)
        self.batch.code.extend([self._numbers[key], output, *words, *(-x for x in free)])
        return output

    def update(self, window, operand, **attrs):
        return self.op("strided_update", window, 0, operand, free=window.words[:1], **attrs)

    def recover(self, tensor):
        self.command(recover={"id": tensor, "output": (output := next(self._ids))})
        return output

    def send(self, *reads):
        batch, self.batch = self.batch, pb.Batch(sequence=self.batch.sequence + 1)
        batch.reads.extend(reads)
        hello = pb.ClientMessage(hello={"attachment": self._attachment})
        answers = self._stub.Attach(
            iter([hello, pb.ClientMessage(batch=batch)]), 60, self._metadata
        )
        return list(answers)[-1].reply

    def read(self, *ids):
        reply = self.send(*ids)
        assert not reply.HasField("malformed"), reply.malformed
        assert not reply.HasField("read_failure"), reply.read_failure
        return list(map(tensors.decode, reply.tensors))


@pytest.fixture
def w(server):
    with server.open_channel() as channel:
        yield Writer(server, channel)


def same(got, expected):
    for x, y in zip(got, expected, strict=True):
        np.testing.assert_array_equal(x, np.asarray(y), strict=True)


@pytest.mark.parametrize("order", "CF")
def test_an_op_reads_windows_and_elements(w, order):
    a = np.arange(30.0).reshape(5, 6).copy(order)
    x = w.put(a)
    results = [
        w.op("add", Cut(x, a, a[1, 1:-1]), Cut(x, a, a[3, :1:-1])),
        w.op("sum", Cut(x, a, a[::2, 1:])),
        w.op("multiply", element(x, a, 2, 3), 0.5),
        w.op("copy", element(x, a, 4, 5)),
        w.op("matmul", Cut(x, a, a.T), x),
        w.op("identity", Cut(x, a, a[2:2])),
    ]
    expected = [a[1, 1:-1] + a[3, :1:-1], a[::2, 1:].sum(), a[2, 3] / 2, a[4, 5], a.T @ a, a[2:2]]
    same(w.read(*results), expected)


def test_one_number_serves_every_length(w):
    v = np.arange(40.0)
    x = w.put(v)
    sums = [w.op("add", Cut(x, v, v[:n]), Cut(x, v, v[40 - n :])) for n in range(40)]
    dots = [w.op("matmul", y, y) for y in sums]
    expected = [v[:n] + v[40 - n :] for n in range(40)]
    same(w.read(*sums, *dots), [*expected, *(y @ y for y in expected)])


def test_an_update_of_a_window_gives_the_whole_tensor(w):
    a = np.arange(20.0).reshape(4, 5)
    x = w.put(a)
    for _ in range(3):
        x = w.update(Cut(x, a, a[1:]), Cut(x, a, a[:-1]))
        a[1:] = a[:-1]
        x = w.update(Cut(x, a, a[0]), Cut(x, a, a[:, 2][:1]), combine="add")
        a[0] += a[:, 2][:1]
        t = w.op("strided_update", element(x, a, 2, 3), 0, element(x, a, 1, 1), combine="add")
        x = w.update(Cut(x, a, a[3, 3, ...]), t)
        a[3, 3] = a[2, 3] + a[1, 1]
    same(w.read(x), [a])


@pytest.mark.parametrize("words", [[8, 3, 1], [-1, 2, 1], [1, 3, -1], [0, -2, 1], [0, 2, 2**62]])
def test_a_window_outside_its_tensor_fails_and_destroys_nothing(w, words):
    v = np.arange(10.0)
    x = w.put(v)
    read = w.op("negative", Cut(x, v, words=words))
    written = w.update(Cut(x, v, words=words), 1.0)
    assert list(w.send().failed) == [read, written]
    same(w.read(w.recover(written)), [v])
