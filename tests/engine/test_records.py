"""Batches written word by word, with windows and elements as inputs. NumPy is the oracle."""

import itertools
import random

import numpy as np
import pytest

from support import BACKEND, SAME_NUMPY, Server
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

    def op(self, name, *inputs, free=(), device="", **attrs):
        define, words = pb.Define(op=name, outputs=[{}], device=device), []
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

    def share(self, tensor):
        output = next(self._ids)
        self.command(share={"id": tensor, "output": output, "variable": {"key": b"k"}})
        self.batch.code.append(-tensor)
        return output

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

    def close(self):
        request = pb.CloseContextRequest(attachment=self._attachment)
        self._stub.CloseContext(request, 60, self._metadata)

    def read(self, *ids):
        reply = self.send(*ids)
        assert not reply.HasField("malformed"), reply.malformed
        assert not reply.HasField("read_failure"), reply.read_failure
        return list(map(tensors.decode, reply.tensors))


@pytest.fixture
def w(server):
    with server.open_channel() as channel:
        writer = Writer(server, channel)
        yield writer
        writer.close()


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


def random_view(rng, a, shape):
    """A view of the matrix with that shape, of rank 0 to 2."""
    if rng.random() < 0.3:
        a = a.T
    lengths = [*shape, None, None][:2]
    if len(shape) == 1 and rng.random() < 0.5:
        lengths.reverse()
    key = []
    for n, whole in zip(lengths, a.shape, strict=True):
        step = rng.choice([1, 1, 2])
        start = rng.randrange(whole - ((n or 1) - 1) * step)
        key.append(start if n is None else slice(start, start + n * step, step))
    view = a[(*key, ...)]
    return view[::-1] if shape and rng.random() < 0.2 else view


@pytest.mark.parametrize(("dtype", "order"), [("f8", "C"), ("f4", "F"), ("i2", "C")])
def test_random_loops_over_windows(w, dtype, order):
    """Most of these records follow one of the same number, so they take the quick runners."""
    rng = random.Random(dtype)
    arrays = [np.random.default_rng(i).normal(0, 9, (9, 11)).astype(dtype, order) for i in (0, 1)]
    ids, results, expected = [w.put(a) for a in arrays], [], []

    def pick(shape, which):
        view = random_view(rng, arrays[which], shape)
        source = "ELEMENT" if not shape and rng.random() < 0.7 else "WINDOW"
        return view, Cut(ids[which], arrays[which], view, source=source)

    for _ in range(600):
        shape, which = [rng.randrange(5) for _ in range(rng.randrange(3))], rng.randrange(2)
        (a, x), (b, y) = pick(shape, which), pick(shape[rng.random() < 0.2 :], rng.randrange(2))
        name = rng.choice(["add", "subtract", "maximum", "sum", "where", "dot", "", "+="])
        if name in ("", "+=") and x.source == "WINDOW":
            ids[which] = w.update(x, y, **({"combine": "add"} if name else {}))
            np.add(a, b.copy(), out=a) if name else np.copyto(a, b.copy())
            continue
        if name in ("", "+="):
            result, want = w.op("strided_update", x, 0, y, combine="subtract"), a - b
        elif name == "sum":
            result, want = w.op(name, x), a.sum()
        elif name == "where":
            result, want = w.op(name, x, y, 3), np.where(a, b, 3)
        elif name == "dot" and len(shape) == 1:
            result, want = w.op(name, x, x), np.dot(a, a)
        else:
            name = name.replace("dot", "multiply")
            result, want = w.op(name, x, y), getattr(np, name)(a, b)
        results.append(result)
        expected.append(want)
    for got, want in zip(w.read(*results, *ids), [*expected, *arrays], strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        if SAME_NUMPY:
            assert got.tobytes() == want.tobytes()
        np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-2)


def test_an_update_leaves_a_tensor_that_is_still_held(w):
    v = np.arange(4.0)
    x = w.update(Cut(w.put(v), v, v[:1]), 0.0)
    view = w.op("identity", Cut(x, v, v[1:]))
    kept = w.op("strided_update", Cut(x, v, v[1:2]), 0, 7.0)
    freed = w.update(Cut(x, v, v[2:3]), 8.0)
    same(w.read(view, kept, freed), [v[1:], [0.0, 7, 2, 3], [0.0, 1, 8, 3]])


@pytest.fixture(scope="module")
def small_server():
    with Server("--memory-limit", "3MiB", "--cpu-devices", "2", "--max-rank", "4") as running:
        yield running


@pytest.fixture
def small(small_server):
    with small_server.open_channel() as channel:
        writer = Writer(small_server, channel)
        yield writer
        writer.close()


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize("errstate", [None, ("over",)])
def test_an_update_from_its_own_tensor_does_not_copy_the_whole(small, is_shared, errstate):
    if errstate and BACKEND != "numpy":
        pytest.skip("under errstate, other back ends give NumPy a copy")
    w, a = small, np.ones((512, 512))  # there is no room for a second
    x = w.op("ones", shape=a.shape, dtype=a.dtype)
    x = w.share(x) if is_shared else x
    attrs = {"errstate": errstate} if errstate else {}
    for i in range(1, 5):
        x = w.update(Cut(x, a, a[i]), Cut(x, a, a[i - 1]), combine="add", **attrs)
        a[i] += a[i - 1]
        x = w.update(Cut(x, a, a[1:9, 0]), Cut(x, a, a[:8, 0]), **attrs)
        a[1:9, 0] = a[:8, 0]
        x = w.update(Cut(x, a, a[i, i, ...]), element(x, a, 4, 1), combine="multiply", **attrs)
        a[i, i] *= a[4, 1]
    same(w.read(w.op("copy", Cut(x, a, a[:9, :9]))), [a[:9, :9]])


def test_an_updated_element_of_a_variable_leaves_the_variable(w):
    v = np.arange(3.0)
    x = w.share(w.put(v))
    sums = [w.op("strided_update", element(x, v, 1), 0, 5.0, combine="add") for _ in range(2)]
    same(w.read(*sums, w.op("identity", x)), [6.0, 6.0, v])


def test_a_failed_op_hands_on_a_window_and_not_its_tensor(w):
    v = np.arange(4)
    x = w.put(v)
    failed = w.op("strided_update", element(x, v, 2), 0, -1, combine="pow")
    whole = w.update(Cut(w.put(v), v, v[1:]), -1, combine="pow")
    of_failed = w.op("strided_update", element(whole, v, 2), 0, 1, combine="add")
    fallback = w.op("or_else", failed, element(x, v, 3))
    same(w.read(w.recover(failed), w.recover(whole), fallback), [v[2], v, v[3]])
    assert "negative" in w.send(w.recover(of_failed)).read_failure.message


def test_windows_in_a_timed_group_on_two_devices(small):
    w, a = small, np.arange(12.0).reshape(3, 4)
    x = w.put(a)
    there = w.op("identity", x, device="cpu:1")
    w.command(together={"count": 4})
    moved = w.op("negative", Cut(x, a, a[1]), device="cpu:1")
    back = w.op("negative", Cut(there, a, a.T))
    there = w.update(Cut(there, a, a[0]), element(x, a, 2, 2), device="cpu:1")
    w.batch.is_timed = True
    assert {name: cost.count for name, cost in w.send().costs.items()} == {
        "identity": 1,
        "negative": 2,
        "assign in place": 1,
        "negative+assign in place": 0,
    }
    same(w.read(moved, back, there), [-a[1], -a.T, [[10.0] * 4, a[1], a[2]]])


@pytest.mark.parametrize(
    ("words", "message"),
    [([0, *[1] * 10], "--max-rank"), ([0, 2**20, 2**20, 0, 0], "overlaps itself too often")],
)
def test_a_window_is_held_to_the_limits(small, words, message):
    v = np.ones(3)
    x = small.update(Cut(small.put(v), v, words=[0, 1, 1, 0, 0]), 1.0)
    assert message in small.send(small.update(Cut(x, v, words=words), 2.0)).read_failure.message
