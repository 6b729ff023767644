"""Uploads, downloads and summaries; and promises 2 and 6, on what waits and what moves."""

import os
import pickle
import signal

import numpy as np
import pytest

import teletensor as tt
from support import BACKEND, DTYPES, Server, assert_equal_arrays, assert_matches, eventually

pytestmark = pytest.mark.usefixtures("ctx")

SOURCES = {
    "row-major": lambda a: a,
    "0-d": lambda a: a[1, 1, 1, ...],
    "scalar": lambda a: a[1, 1, 1],
    "empty": lambda a: a[:, :0],
    "fortran": np.asfortranarray,
    "permuted": lambda a: a.transpose(1, 2, 0),
    "strided": lambda a: a[:, ::2, 1:],
    "reversed": lambda a: a[::-1, :, ::-1],
    "broadcast": lambda a: np.broadcast_to(a[:, :1], a.shape),
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("is_chunked", [False, True], ids=["inline", "chunked"])
def test_arrays_come_back_as_they_went(source, is_chunked):
    values = np.random.default_rng(0).uniform(0, 100, 10_007)  # a prime, so chunks differ
    for dtype in DTYPES:
        rows = 130_001 // dtype.itemsize if is_chunked else 4  # the strided part is over a chunk
        cast = (values * (1 + 1j) if dtype.kind == "c" else values).astype(dtype)
        array = SOURCES[source](np.resize(cast, (3, rows, 7)))
        back = tt.asarray(array).resolve()
        assert type(back) is np.ndarray
        assert back.flags.writeable
        assert_equal_arrays(back, np.asarray(array, dtype))
        assert back.flags.f_contiguous == np.array(array).flags.f_contiguous


def test_every_bit_of_a_float_survives():
    bits = np.array([0x7FF8000000000123, 0xFFF0000000000000, 1 << 63, 1], np.uint64)
    for array in (bits, *(bits[i, ...] for i in range(4))):
        assert_equal_arrays(tt.asarray(array.view(float)).resolve().view(np.uint64), array)


@pytest.mark.large
def test_an_array_above_two_gibibytes(ctx):
    size = 2**31 + 1001
    source = np.broadcast_to(np.arange(251, dtype=np.uint8), (size // 251 + 1, 251))
    x = tt.asarray(np.ascontiguousarray(source))
    x += 1
    assert int(x.ravel()[size]) == size % 251 + 1
    back = (x * 1).resolve()
    assert back.shape == source.shape
    assert (back.min(axis=0) == np.arange(1, 252)).all()
    assert (back.max(axis=0) == np.arange(1, 252)).all()


@pytest.mark.parametrize("size", [10, 1_000_000])
def test_an_upload_is_a_snapshot_and_a_download_the_callers_own(size):
    source = np.ones(size)
    x = tt.asarray(source)
    source[:] = 2
    x.resolve()[:] = 3
    assert_matches(x, np.ones(size))


def test_asarray_takes_what_numpy_takes():
    x = tt.asarray([1.0, 2.0])
    assert tt.asarray(x) is x
    assert_matches(tt.asarray([[1, 2], (3, 4)], dtype=tt.int8), np.int8([[1, 2], [3, 4]]))
    assert_matches(
        tt.asarray(np.arange(500_000) / 2, np.int32), np.arange(500_000, dtype="i4") // 2
    )
    assert_matches(tt.asarray(range(3)), np.arange(3))
    assert_matches(tt.asarray([[x[1], 5], x]), [[2.0, 5.0], [1.0, 2.0]])


@pytest.mark.parametrize("source", [["a"], None, np.zeros(1, "i4,f8"), 10**30])
def test_other_dtypes_are_refused_by_name(source):
    with pytest.raises(TypeError, match=r"dtype .* is not supported"):
        tt.asarray(source)


@pytest.mark.parametrize("size", [4, 200_000])
def test_many_handles_resolve_in_one_round_trip(ctx, size):
    handles = [tt.full(size, float(i)) for i in range(5)]
    before = ctx.stats().round_trips
    arrays = tt.resolve(*handles, handles[3][::2], tt.zeros(0))
    assert ctx.stats().round_trips == before + 1
    assert [a.sum() for a in arrays] == [0, size, 2 * size, 3 * size, 4 * size, 1.5 * size, 0]


def test_ops_do_not_wait_even_for_a_frozen_server():
    with Server() as frozen, tt.connect(frozen.url, new=True) as ctx:
        before = ctx.stats().round_trips
        os.kill(frozen.process.pid, signal.SIGSTOP)
        x = tt.asarray(np.zeros((2, 3)))
        double = tt.function(lambda a: a * 2)
        for _ in range(200):
            x = double(x.T + np.float64(0.5)) / 2
            x[0] += 0
            assert sorted(x.shape) == [2, 3]
        assert "float64" in repr(x) + x._repr_html_() + f"{x}"
        assert (len(x), hasattr(x, "iloc"), "resolve" in dir(x)) == (2, False, True)
        os.kill(frozen.process.pid, signal.SIGCONT)
        assert ctx.stats().round_trips == before
        assert_matches(x, np.full((2, 3), 100.0))


def test_queued_work_starts_without_anyone_waiting(ctx):
    outbox = ctx._attachment.link.outbox
    x = tt.ones(3) + 1
    assert eventually(lambda: outbox.replied >= 1)
    replied = outbox.replied
    del x
    assert eventually(lambda: outbox.replied > replied and not outbox.dropped)


@pytest.mark.parametrize(
    "array",
    [np.float32(2), np.eye(2, dtype=bool), np.arange(6.0), np.arange(4e6).reshape(2000, -1)],
    ids=["scalar", "bool", "small", "large"],
)
def test_summaries_are_made_on_the_server(ctx, array):
    x = tt.asarray(array)
    before = ctx.stats().bytes_received
    assert x.summarize_value() == str(array)
    status = x.status()
    assert (status.ok, status.code.name, str(status)) == (True, "OK", "OK")
    assert x.debug_string().endswith(f'shape={x.shape}, dtype={array.dtype}, device="cpu:0")')
    assert ctx.stats().bytes_received - before < 4000


def test_summaries_stay_short():
    assert tt.zeros((2,) * 22, tt.int8).summarize_value() == "[0 0 0 ... 0 0 0]"
    text = tt.arange(500).debug_string()
    assert text.startswith(f"TensorHandle({str(np.arange(500))[:100]} [...], shape=(500,)")


def test_conversions():
    x = tt.asarray([[1.5, 0.0], [3.0, 4.0]])
    assert (float(x[0, 0]), int(x[1, 0]), complex(x[1, 1]), bool(x[0, 1:])) == (1.5, 3, 4, False)
    assert (f"{x[0, 0]:.2f}", x[1, 1].item(), 3 in x, 5 in x) == ("1.50", 4.0, True, False)
    assert ["a", "b", "c", "d"][x.argmax()] == "d"
    assert [row.tolist() for row in x] == np.asarray(x).tolist()
    assert np.asarray(x, np.float32).dtype == np.float32
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(x, copy=False)
    with pytest.raises(TypeError, match="resolve"):
        pickle.dumps(x)


def test_numpys_functions_stay_on_the_server(ctx):
    a = np.arange(400_000.0).reshape(4, -1)
    x = tt.asarray(a)

    def program(x):
        joined = np.concatenate([np.sqrt(x), a[:1] + x], axis=0)
        return np.mean(np.where(joined > 9, joined, 0), axis=1) + np.dot(x, x.T)[0, 1]

    before = ctx.stats()
    result = program(x)
    np.multiply(x, 2, out=x)
    after = ctx.stats()
    assert after.round_trips == before.round_trips
    assert after.bytes_received - before.bytes_received < 1000
    assert_matches(result, program(a))
    assert_matches(x, a * 2)


def test_writing_into_a_local_array_is_asking():
    local = original = np.ones(3)
    local += tt.arange(3)
    assert local is original
    assert local.tolist() == [1, 2, 3]


def test_a_device_is_its_name_and_selects_its_context(ctx, server):
    x = tt.ones(2)
    assert (x.device, x.device_id, ctx.devices(), ctx.backend) == ("cpu:0", 0, ["cpu:0"], BACKEND)
    assert x.to_device("/job:localhost/device:CPU:0") is x
    with pytest.raises(LookupError, match="gpu:0"):
        x.to_device("gpu:0")
    with tt.connect(server.url, new=True):
        assert tt.ones(2).device != x.device
        assert_matches(x + tt.ones(2, device=x.device) + [1, 1], [3.0, 3.0])
