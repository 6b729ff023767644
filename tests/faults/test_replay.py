"""Batches are numbered, acknowledged and replayed, so each runs exactly once."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import teletensor as tt
from support import EXHAUSTIVE, Relay, assert_equal_arrays, assert_matches, eventually
from teletensor._transport.outbox import Outbox
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server.contexts.replay_window import ReplayWindow


@pytest.mark.parametrize("seed", range(20))
def test_both_ends_in_memory_under_loss(seed):
    rng = random.Random(seed)
    credit = pb.Credit(ops=5, bytes=1000)
    outbox, ledger = Outbox(credit), ReplayWindow(credit)
    up, down, executed, issued, sent = [], [], [], 0, 0
    while outbox.replied < 100:
        action = rng.random()
        if action < 0.3 and issued - outbox.replied < 12:
            issued += 1
            with outbox.lock:
                batch = outbox.batch()
                batch.code.append(issued)
                batch.op_count += 1
                outbox.send_now()
        elif action < 0.55 and (batch := outbox.take(sent, flush=True)):
            sent = batch.sequence
            up += [batch.serialized] * rng.choice([1, 1, 2])
        elif action < 0.75 and up:
            message = pb.ClientMessage.FromString(up[0])
            ledger.acknowledge(message.acknowledged)
            if ledger.admit(message.batch.sequence, message.batch.op_count, len(up.pop(0))):
                executed += message.batch.code
                down.append(pb.Reply(sequence=message.batch.sequence).SerializeToString())
                ledger.record(down[-1])
        elif action < 0.95 and down:
            outbox.acknowledge(pb.Reply.FromString(down.pop(0)))
        elif action > 0.97:  # the link drops, with all that was on it
            sent = outbox.replied
            ledger.acknowledge(sent)
            up, down = [], list(ledger.replies)
        assert len(ledger.replies) <= credit.ops
    assert executed == list(range(1, len(executed) + 1))


def test_updates_run_once_across_resets(server):
    with Relay(server.port) as relay, tt.connect(relay.address, token=server.token):
        x = tt.zeros(3, tt.int64)
        for n in range(1, 8):
            relay.cut_after_bytes = relay.carried + 500 * n
            for _ in range(1000):
                x += 1
            assert_matches(x, np.full(3, 1000 * n))
            assert relay.cut_after_bytes is None


def test_transfers_go_on_from_where_they_were_cut(server):
    array = np.random.default_rng(0).random(6_000_000)  # which is not compressed
    with Relay(server.port) as relay, tt.connect(relay.address, token=server.token):
        relay.cut_after_bytes, relay.pause_before_cut = array.nbytes * 0.9, 0.3
        x = tt.asarray(array)
        relay.cut_after_bytes = relay.carried + array.nbytes * 0.9
        assert_equal_arrays(x.resolve(), array)
        assert relay.cut_after_bytes is None
        assert relay.carried < 3.3 * array.nbytes  # starting again would carry 3.8 times


@pytest.mark.timeout(1800)
def test_resets_at_random_moments(server):
    resets, rng = 1000 if EXHAUSTIVE else 25, random.Random(0)
    big = np.arange(400_000.0)
    scale = tt.function(lambda x: x * 3)

    def cut_often():
        """A cut counts once the client has reconnected: one can also fall between connections."""
        for _ in range(2 * resets):
            seen = relay.connections
            if seen > resets:
                break
            time.sleep(rng.uniform(0, 0.06))
            relay.cut()
            eventually(lambda seen=seen: relay.connections > seen, 2)

    with Relay(server.port) as relay, ThreadPoolExecutor(1) as pool:
        ctx = tt.connect(relay.address, token=server.token, name="resets", new=True)
        x, draws, ctx["count"] = tt.zeros(50), tt.random.default_rng(1), tt.Variable(0)
        count, expected, local_draws = ctx["count"], np.zeros(50), np.random.default_rng(1)
        cutter, turns = pool.submit(cut_often), 0
        while not cutter.done():
            turns += 1
            for i in range(50):
                x[i] += draws.random()
                expected[i] += local_draws.random()
            count.assign_add(1)
            moved = tt.asarray(big + turns)
            moved += 1
            ctx.register_function(scale.trace(moved), "scale")
            [result] = ctx.execute("scale", moved)
            ctx.remove_function("scale")
            assert_equal_arrays(result.resolve(), (big + turns + 1) * 3)
        cutter.result()
        assert relay.connections > resets
        assert_matches(x, expected)
        assert ctx["count"] == turns
        with pytest.raises(LookupError):  # no registration was counted twice
            ctx.execute("scale", moved)
        ctx.delete_context("resets")
