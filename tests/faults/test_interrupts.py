"""Ctrl-C cancels the queued work of one attachment, and harms nothing else."""

import numpy as np
import pytest

import teletensor as tt
from support import Relay, assert_matches, endless_loop, eventually, interrupted_after

WAITS = {
    "resolve": lambda ctx, x: x.resolve(),
    "download": lambda ctx, x: (x[0] + tt.zeros(1_000_000)).resolve(),
    "sync": lambda ctx, x: ctx.sync(),
    "shape": lambda ctx, x: len(x[x > 0]),
    "name": lambda ctx, x: ctx["kept"],
    "room": lambda ctx, x: [-x for _ in range(100_000)],
}


@pytest.mark.parametrize("wait", WAITS)
def test_a_wait(ctx, wait):
    finished, updated, variable = tt.ones(2), tt.ones(2), tt.Variable(np.ones(2))
    draws, ctx["kept"] = tt.random.default_rng(0), finished
    updated += 1
    ctx["shared"] = shared = tt.Variable(np.ones(2))
    draws.random(2)
    ctx.sync()
    looping = endless_loop(tt.zeros(2))
    behind = finished + 1
    updated[0] = 7
    updated *= 2
    variable.assign_add(finished)
    shared.assign_add(finished)
    draws.random(2)
    with interrupted_after(0.3):
        WAITS[wait](ctx, looping)
    assert_matches(finished * 3, [3.0, 3.0])
    for x in (looping, behind, updated, variable, shared):
        with pytest.raises(RuntimeError, match="cancelled"):
            x.resolve()
    assert [x.recover().tolist() for x in (updated, variable, shared)] == [[2, 2], [1, 1], [1, 1]]
    assert_matches(draws.random(2), np.random.default_rng(0).random(4)[2:])
    ctx.sync()


def test_other_attachments_go_on(server):
    with tt.connect(server.url, name="two", new=True):
        theirs = tt.while_loop(lambda n: n < 100_000, lambda n: n + 1, (tt.asarray(0),))[0]
        with tt.connect(server.url, name="two", new=True):
            with interrupted_after(0.05):
                endless_loop(tt.zeros(1)).resolve()
            assert theirs == 100_000


def test_an_interrupted_sync_swallows_no_failure(ctx, failing):
    failing()
    ctx.stats()
    endless_loop(tt.zeros(1))
    with interrupted_after(0.2):
        ctx.sync()
    with pytest.raises(ValueError, match="negative"):
        ctx.sync()


def test_a_cancelled_value_leaves_its_name_alone(ctx):
    ctx["x"] = np.ones(1)
    ctx["x"] = endless_loop(tt.zeros(1))
    with interrupted_after(0.2):
        ctx.sync()
    assert_matches(ctx["x"], [1.0])
    with pytest.raises(RuntimeError, match=r"'x' was not set.*cancelled"):
        ctx.sync()


def test_transfers(server):
    big = np.random.default_rng(0).random(8_000_000)  # which is not compressed
    with Relay(server.port) as relay, tt.connect(relay.address, token=server.token) as ctx:
        x = tt.asarray(big)
        relay.bytes_per_second = 20e6
        with interrupted_after(0.3) as kept:
            tt.asarray(big)
        with interrupted_after(0.3):
            x.resolve()
        relay.bytes_per_second = None
        assert x.view("i8").sum() == big.view("i8").sum()  # NumPy's releases add floats differently
        assert eventually(lambda: ctx.stats().live_bytes == big.nbytes)
        assert kept.traceback
        assert relay.carried < 2.5 * big.nbytes
