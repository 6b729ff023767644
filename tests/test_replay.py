"""Batches are numbered, acknowledged and replayed, so each runs exactly once."""

import asyncio
import random
import time

import numpy as np
import pytest

import teletensor as tt
from support import Relay, Server, assert_equal_arrays, assert_matches
from teletensor._wire import outbox as outbox_module
from teletensor._wire.outbox import Outbox
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server.ledger import Ledger
from teletensor_server.registry import LEASE_SECONDS, Registry


@pytest.mark.parametrize("seed", range(20))
def test_both_ends_in_memory_under_loss(seed):
    rng = random.Random(seed)
    credit = pb.Credit(ops=5, bytes=1000)
    outbox, ledger = Outbox(credit), Ledger(credit)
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
            outbox.settle(pb.Reply.FromString(down.pop(0)))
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
    array = np.arange(6_000_000.0)
    with Relay(server.port) as relay, tt.connect(relay.address, token=server.token):
        relay.cut_after_bytes = array.nbytes * 0.9
        x = tt.asarray(array)
        relay.cut_after_bytes = relay.carried + array.nbytes * 0.9
        assert_equal_arrays(x.resolve(), array)
        assert relay.cut_after_bytes is None
        assert relay.carried < 3.3 * array.nbytes  # starting again would carry 3.8 times


@pytest.mark.parametrize("flags", [[], ["--no-auth"]])
def test_a_dead_server_and_then_a_restarted_one_are_named(monkeypatch, flags):
    with Server(*flags) as first, tt.connect(first.url) as ctx:
        x = tt.ones(1)
        ctx.sync()
        first.kill()
        with monkeypatch.context() as patch:
            patch.setattr(outbox_module, "PATIENCE_SECONDS", 0.3)
            with pytest.raises(ConnectionError, match="lost the connection"):
                x.resolve()
        monkeypatch.setattr(outbox_module, "PATIENCE_SECONDS", 60)
        with Server(*flags, listen=first.address) as second:
            with pytest.raises(ConnectionError, match="restarted"):
                x.resolve()
            with tt.connect(second.url):
                assert_matches(tt.ones(1), [1.0])


def test_an_attachment_ends_with_its_lease():
    async def scenario():
        registry = Registry(0, None)
        attachment = registry.attach("")
        registry.end_leases(time.monotonic() + LEASE_SECONDS - 60)
        assert registry.find(attachment.id) is attachment
        registry.end_leases(time.monotonic() + LEASE_SECONDS + 60)
        with pytest.raises(LookupError, match="lease"):
            registry.find(attachment.id)

    asyncio.run(scenario())
