"""What has moved once does not move again, and nothing is stale for it."""

import contextlib
import gc
import threading
import weakref

import numpy as np
import pytest

import teletensor as tt
from support import Server, assert_matches, eventually
from teletensor._transport import upload_cache

SMALL, LARGE = (40, 50), (400, 500)  # on the stream, and beside it


def grid(shape, seed=0):
    return np.random.default_rng(seed).random(shape)


def moved_by(ctx, work):
    before = ctx.stats()
    work()
    after = ctx.stats()
    return after.bytes_sent - before.bytes_sent, after.bytes_received - before.bytes_received


@pytest.mark.parametrize("shape", [SMALL, LARGE])
@pytest.mark.parametrize(
    "view", [lambda a: a, lambda a: a.T, lambda a: a[1:-1, ::-1], lambda a: 2 * a]
)
def test_an_unchanged_array_stops_being_uploaded_and_any_edit_is_seen(ctx, shape, view):
    local = grid(shape)
    x = tt.ones(view(local).shape)
    sent, _ = moved_by(ctx, lambda: [x + view(local) for _ in range(8)])
    assert sent < 2.5 * local.nbytes
    for position, value in [((3, 7), 0.0), ((3, 7), -0.0), ((9, 2), np.nan)]:
        local[position] = value
        for _ in range(3):
            remote, expected = tt.asarray(view(local)), view(local).copy("K")
            assert remote.strides == expected.strides
            assert remote.tobytes() == expected.tobytes()


@pytest.mark.parametrize("shape", [SMALL, LARGE])
def test_downloads_that_keep_coming_back_are_not_uploaded_unless_edited(ctx, shape):
    x, local = tt.asarray(grid(shape)), np.empty((*shape, 2))

    def turns():
        for i in range(6):
            local[..., 0] = x + i
            assert (local[..., 0] == x + i).all()

    assert moved_by(ctx, turns)[0] < 1.5 * x.nbytes
    edited = (x + 9).resolve()
    edited[3, 7] = 0
    assert (edited != x + 9).sum() == 1


@pytest.mark.parametrize("kind", [tt.Variable, tt.asarray])
def test_a_download_is_not_taken_for_what_another_client_has_since_written(
    server, monkeypatch, kind
):
    with (
        tt.connect(server.url, name=f"racing-{kind.__name__}", new=True) as other,
        tt.connect(server.url, name=other.name, new=True) as ctx,
    ):
        ctx["w"] = kind(grid(SMALL))
        mine = ctx["w"]
        mine += 1
        ctx.sync()
        theirs, download = other["w"], ctx._attachment._download

        def overtaken(values):
            arrays = download(values)
            theirs.__iadd__(1)
            other.sync()
            return arrays

        monkeypatch.setattr(ctx._attachment, "_download", overtaken)
        for _ in range(4):
            local = mine.resolve()
            assert np.array_equal(tt.asarray(local).resolve(), local)


def test_each_upload_is_an_array_of_its_own(ctx):
    local = grid(SMALL)
    copies = [tt.asarray(local) for _ in range(4)]
    for i, x in enumerate(copies):
        x += i
    for i, x in enumerate([*copies, tt.asarray(local) + 4]):
        assert_matches(x, local + i)
    product = tt.asarray(local) @ tt.asarray(local).T
    assert product.tobytes() == (local @ local.copy().T).tobytes()


def test_the_cache_is_bounded_and_keeps_neither_arrays_nor_idle_copies(ctx, monkeypatch):
    monkeypatch.setattr(upload_cache, "_MAX_BYTES", 100_000)
    for seed in range(20):
        local = grid(SMALL, seed)
        for _ in range(2):
            tt.asarray(local)
    watch, local = weakref.ref(local), None
    assert watch() is None
    assert 0 < ctx.stats().live_bytes <= 100_000
    monkeypatch.setattr(upload_cache, "_MAX_IDLE_TICKS", 0)
    ctx._attachment.outbox.uploads.tick()
    assert ctx.stats().live_bytes == 0


def test_a_single_upload_is_not_kept(ctx):
    tt.asarray(grid(SMALL))
    assert ctx.stats().live_bytes == 0


def test_the_cache_keeps_no_context_alive(server):
    ctx = tt.connect(server.url, new=True)
    for _ in range(3):
        tt.asarray(grid(SMALL))
    ctx.sync()
    watch = weakref.ref(ctx._attachment)
    with tt.connect(server.url, new=True):
        del ctx
        assert eventually(lambda: gc.collect() is None or watch() is None)


def test_the_cache_gives_way_to_the_memory_limit():
    limit, local = 8 << 20, grid((100, 500))
    with (
        Server("--memory-limit", str(limit), "--no-state") as server,
        tt.connect(server.url) as ctx,
    ):
        for fill in (lambda: tt.asarray(np.ones(limit, bool)), lambda: tt.ones(limit, bool)):
            for _ in range(3):
                tt.asarray(local)
            assert ctx.stats().live_bytes == local.nbytes
            full = fill()
            assert ctx.stats().live_bytes == limit
            for _ in range(3):
                with pytest.raises(MemoryError):
                    tt.asarray(local).resolve()
            del full
            assert_matches(tt.asarray(local), local)


def test_an_upload_waits_for_the_frees_that_are_queued_before_it():
    local = np.ones(6 << 20, bool)
    with Server("--memory-limit", "8MiB") as server, tt.connect(server.url):
        old = tt.asarray(local)
        slow = tt.while_loop(lambda i: i < 50_000, lambda i: (i + 1,), (tt.asarray(0),))[0]
        old.any()
        del old
        assert tt.asarray(local).all() and slow == 50_000


def test_a_handle_that_is_converted_twice_is_fetched_once_until_it_changes(ctx):
    local, x = np.empty((2, *SMALL)), tt.asarray(grid(SMALL))

    def assign():
        local[0] = local[1] = x

    assert moved_by(ctx, assign)[1] < 1.5 * x.nbytes
    np.array(x)[...] = x.resolve()[...] = 0
    x[3, 4] = 7
    assign()
    expected = grid(SMALL)
    expected[3, 4] = 7
    assert np.array_equal(local, [expected] * 2)


def test_an_update_of_a_local_array_uploads_nothing(ctx):
    local, x = grid(SMALL), tt.asarray(grid(SMALL, 1), dtype=np.float32)
    expected = local.copy()
    expected /= grid(SMALL, 1).astype(np.float32)
    ctx.sync()
    assert moved_by(ctx, lambda: local.__itruediv__(x))[0] < local.nbytes / 4
    assert np.array_equal(local, expected)
    with pytest.raises(TypeError, match="cast"):
        np.ones(SMALL, int).__iadd__(x)
    with pytest.raises(ValueError, match="broadcast"):
        np.ones((50, 50)).__iadd__(x)


def test_a_transfer_ends_while_its_caller_holds_back_the_replies():
    with tt.connect(new=True) as ctx:
        link, local, results = ctx._attachment.link, grid(LARGE), []
        outbox = link.outbox

        def upload():
            with outbox.lock:
                received = link.bytes_received
                eventually(lambda: link.bytes_received > received or not outbox._unreplied)
                results.append(tt.asarray(local))

        tt.while_loop(lambda n: n < 20_000, lambda n: n + 1, (tt.asarray(0),))
        ctx._attachment.flush()
        assert eventually(lambda: not outbox._unsent)
        thread = threading.Thread(target=upload, daemon=True)
        thread.start()
        thread.join(20)
        assert_matches(results[0], local)


def test_an_idle_context_sleeps_and_still_sends_its_frees(server):
    with contextlib.ExitStack() as stack:
        contexts = [stack.enter_context(tt.connect(server.url, new=True)) for _ in range(3)]
        assert sum(x.name == "teletensor-watchdog" for x in threading.enumerate()) == 1
        x, outbox = tt.ones(3), contexts[-1]._attachment.outbox
        x.resolve()
        assert eventually(lambda: outbox.sender_is_dozing and outbox.acknowledged == outbox.replied)
        before = outbox.replied
        del x
        assert eventually(lambda: outbox.replied > before)
        assert contexts[-1].stats().live_tensors == 0
