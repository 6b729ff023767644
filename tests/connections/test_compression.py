"""A slow link carries compressed chunks where that pays, and the values are the same."""

import contextlib
import tracemalloc

import grpc
import numpy as np
import pytest

import teletensor as tt
from support import Relay, assert_equal_arrays
from teletensor_connect.link_speed import LinkSpeed
from teletensor_protocol import chunks, compression, tensors
from teletensor_protocol.errors import InvalidValueError
from teletensor_protocol.v1 import service_pb2 as pb

pytestmark = pytest.mark.skipif(not compression.is_available(), reason="needs Zstandard")

MIB = 1 << 20
RNG = np.random.default_rng(0)
RAMP = np.arange(MIB // 2, dtype=float)
NOISE = RNG.random(MIB // 4)


@contextlib.contextmanager
def believed_slow(address, token):
    with tt.connect(address, token=token, new=True) as ctx:
        link = ctx._attachment.link
        link.upload_speed, link.download_speed = LinkSpeed(MIB, 2), LinkSpeed(MIB, 2)
        yield ctx


def shares_moved(ctx, array):
    """Of the array's bytes, up and down."""
    before = ctx.stats()
    assert_equal_arrays(tt.asarray(array).resolve(), array)
    after = ctx.stats()
    moved = after.bytes_sent - before.bytes_sent, after.bytes_received - before.bytes_received
    return [x / array.nbytes for x in moved]


def compressed(data, itemsize=1, pace=1.0):
    serialized = compression.compress(memoryview(data).cast("B"), itemsize, pace)
    return serialized and pb.Chunk.FromString(serialized).compressed


def test_a_slow_link_is_noticed_in_both_directions(server):
    with Relay(server.port) as relay, tt.connect(relay.address, token=server.token) as ctx:
        link = ctx._attachment.link
        link.handshake_seconds = 0  # a busy machine's would hide the wait
        relay.bytes_per_second = 10e6
        assert min(shares_moved(ctx, NOISE)) > 1
        carried = relay.carried
        assert max(shares_moved(ctx, RAMP)) < 0.6
        assert relay.carried - carried < 1.2 * RAMP.nbytes


@pytest.mark.parametrize(
    "array",
    [
        RAMP.astype(">f8"),
        RAMP.reshape(512, -1).T[::-1],
        RAMP[:-3] * (1 + 1j),
        RNG.random(3 * MIB) < 0.05,
        RNG.integers(0, 9, (1001, 1001), np.int16),
        RNG.choice(NOISE[:10], MIB // 2),  # which shuffling would spoil
    ],
    ids=["swapped", "strided", "complex", "mask", "labels", "repeats"],
)
def test_data_that_compresses_arrives_the_same(server, array):
    with believed_slow(server.address, server.token) as ctx:
        before = ctx.stats()
        assert np.array_equal(tt.asarray(array).resolve(), array)
        after = ctx.stats()
    assert after.bytes_sent - before.bytes_sent < array.nbytes / 2
    assert after.bytes_received - before.bytes_received < array.nbytes / 2


def test_each_chunk_is_judged_by_itself(server):
    with believed_slow(server.address, server.token) as ctx:
        noise = NOISE[: chunks.PIECE_BYTES // NOISE.itemsize]
        shares = shares_moved(ctx, np.concatenate([noise, 0 * noise, noise, 0 * noise]))
    assert 0.5 < min(shares) <= max(shares) < 0.7


def test_nothing_is_compressed_for_an_end_that_cannot_read_it(server, monkeypatch):
    with believed_slow(server.address, server.token) as ctx:
        ctx._attachment.link.welcome.takes_compressed = False
        assert shares_moved(ctx, RAMP)[0] > 1
        monkeypatch.setattr(compression, "is_available", lambda: False)
        assert min(shares_moved(ctx, RAMP + 1)) > 1


def test_compressed_transfers_go_on_from_where_they_were_cut(server):
    array = np.random.default_rng(1).integers(0, 1 << 16, 2 * MIB)
    with Relay(server.port) as relay, believed_slow(relay.address, server.token):
        relay.cut_after_bytes = array.nbytes / 8
        x = tt.asarray(array)
        relay.cut_after_bytes = relay.carried + array.nbytes / 8
        assert_equal_arrays(x.resolve(), array)
        assert (relay.connections, relay.cut_after_bytes) == (3, None)
        assert relay.carried < array.nbytes


def test_it_has_to_save_time_and_bytes():
    assert compressed(RAMP[: MIB // 8], 8, pace=1e-6)
    assert not compressed(RAMP[: MIB // 8], 8, pace=1e-10)
    assert not compressed(NOISE[: MIB // 8], 8)
    assert not compressed(NOISE.astype(np.float32), 4)


def test_the_verdict_follows_the_link():
    def turns_until(is_slow, *chunk):
        return next(n for n in range(1, 999) if speed.note(*chunk) or speed.is_slow == is_slow)

    speed = LinkSpeed()
    speed.note(MIB, 0.03)  # one chunk that waited for a core
    for _ in range(200):
        assert not speed.is_slow
        speed.note(MIB, 0.002)
    assert turns_until(True, MIB, 0.1) < 6
    # After a stall, little goes over a fast link, and the time is all the codec's.
    assert turns_until(False, 1000, 0.002, 0.002) < 300
    speed = LinkSpeed(MIB, 1)
    assert turns_until(False, MIB, 0.002) < 150


@pytest.mark.parametrize(
    "damage",
    [
        lambda x: {"size": x.size - 8},
        lambda x: {"size": x.size + 8},
        lambda x: {"size": 0},
        lambda x: {"size": 2**32 - 8},
        lambda x: {"shuffle": 3},
        lambda x: {"shuffle": x.size},
        lambda x: {"frame": x.frame[:-1]},
        lambda x: {"frame": x.frame * 2},
        lambda x: {"frame": b"no frame"},
        lambda x: {"frame": b""},
    ],
)
def test_a_chunk_must_be_what_it_declares(damage):
    good = compressed(RAMP[: 1 << 14], 8)
    assert compression.decompress(good) == RAMP[: 1 << 14].tobytes()
    fields = {"frame": good.frame, "size": good.size, "shuffle": good.shuffle}
    with pytest.raises(InvalidValueError, match="compressed chunk"):
        compression.decompress(pb.Compressed(**fields | damage(good)))


@pytest.mark.parametrize("window_log", [20, 25])
def test_a_frame_that_holds_more_is_not_expanded(window_log):
    zstd = compression._zstd()
    frame = zstd.compress(
        bytes(32 * MIB), options={zstd.CompressionParameter.window_log: window_log}
    )
    tracemalloc.start()
    try:
        with pytest.raises(InvalidValueError, match="compressed chunk"):
            compression.decompress(pb.Compressed(frame=frame, size=chunks.CHUNK_BYTES))
        assert tracemalloc.get_traced_memory()[1] < 4 * MIB
    finally:
        tracemalloc.stop()


def test_an_upload_cannot_expand_past_its_array(server, ctx):
    header = pb.UploadHeader(
        attachment=ctx._attachment.link.welcome.attachment,
        tensor=tensors.encode_header(RAMP[:100], RAMP.dtype),
    )
    messages = [pb.Chunk(upload=header), pb.Chunk(compressed=compressed(bytes(MIB)))]
    with pytest.raises(grpc.RpcError) as caught:
        server.ask("Upload", iter(messages))
    assert caught.value.code() is grpc.StatusCode.INVALID_ARGUMENT
    assert ctx.stats().live_bytes == 0
