"""`tt.profile`: what a block cost."""

import os

import numpy as np
import pytest

import teletensor as tt
from support import endless_loop, here, interrupted_after


def test_ops_traffic_and_waiting_lines(ctx):
    x = tt.ones(3) * 2  # still queued, and not the block's
    before = ctx.stats()
    x = x - 1
    with tt.profile() as cost:
        y = tt.asarray(np.ones(100_000))
        for _ in range(3):
            total, line = float(np.sin(x).sum()), os.path.basename(here())
        (y * total).resolve()
        x += 1
    after = ctx.stats()
    assert cost.op_counts == {"sin": 3, "sum": 3, "multiply": 1, "add in place": 1}
    assert cost.ops == 8 and all(cost.server_seconds[op] > 0 for op in cost.op_counts)
    assert cost.round_trips == after.round_trips - before.round_trips == 4
    assert 800_000 < cost.bytes_sent <= after.bytes_sent - before.bytes_sent
    assert 800_000 < cost.bytes_received <= after.bytes_received - before.bytes_received
    [wait] = [wait for wait in cost.waits if wait.line == line]
    assert (wait.times, len(cost.waits)) == (3, 2) and wait.source.startswith("total, line =")
    assert 0 < sum(x.seconds for x in cost.waits) < cost.seconds
    for text in (str(cost), cost._repr_html_()):
        assert all(x in text for x in ("8 ops", "4 round trips", "KiB sent", "sin", line))


def test_fused_ops_and_functions_are_named(ctx):
    x = tt.ones(1 << 20)

    @tt.function
    def twice(a):
        return a + a

    with tt.profile() as cost:
        for _ in range(5):  # a batch can end in the middle of one
            float(np.sqrt(x * 2).sum())
        twice(x)
    assert cost.op_counts == {"multiply": 5, "sqrt": 5, "sum": 5, "twice()": 1}
    assert cost.server_seconds["multiply+sqrt+sum"] > 0


def test_blocks_nest_and_cover_contexts_that_come_and_go(server, ctx):
    with tt.profile() as outer:
        tt.ones(1)
        with tt.profile() as inner, tt.connect(server.url, new=True):
            tt.zeros(1).resolve()
    assert (inner.ops, inner.round_trips, outer.ops, outer.round_trips) == (1, 2, 2, 2)


def test_a_failure_is_left_for_its_reader(ctx, failing):
    with tt.profile() as cost:
        failing()
    assert cost.op_counts == {"pow": 1}
    with pytest.raises(ValueError, match="negative"):
        ctx.sync()


def test_the_end_of_a_block_can_be_interrupted_and_an_error_does_not_wait(ctx):
    with interrupted_after(0.05), tt.profile() as cost:
        endless_loop(tt.ones(1))
    assert cost.seconds > 0
    with pytest.raises(ZeroDivisionError), tt.profile() as cost:
        tt.ones(1).resolve()
        endless_loop(tt.ones(1))
        raise ZeroDivisionError
    assert cost.round_trips == 1


def test_a_wait_inside_a_library_is_the_callers(ctx):
    x = tt.ones(3)
    with tt.profile() as cost:
        np.testing.assert_array_equal(x.shape, 3), np.ma.array(x)
    assert {wait.line for wait in cost.waits} == {os.path.basename(here(-1))}
