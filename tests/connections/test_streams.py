"""A grpcio that is newer than any tested is used through its public interface only."""

import os
import sys

import grpc
import numpy as np
import pytest

import teletensor as tt
from support import Relay, assert_matches, eventually
from teletensor._transport import stream
from teletensor_protocol.v1 import service_pb2 as pb


@pytest.fixture(autouse=True)
def _future_grpc(monkeypatch):
    monkeypatch.setattr(grpc, "__version__", "2.0.0rc1")
    monkeypatch.setitem(sys.modules, "teletensor._transport.direct_stream", None)


def test_no_switch_is_set(monkeypatch):
    monkeypatch.delenv("GRPC_EXPERIMENTS", raising=False)
    with stream.reading_without_a_pool():
        assert "GRPC_EXPERIMENTS" not in os.environ


def test_work_is_done_once_across_resets(server):
    with Relay(server.port) as relay, tt.connect(relay.address, token=server.token) as ctx:
        x, sender = tt.zeros(2), ctx._attachment.link._sender
        for turn in range(1, 4):
            relay.cut_after_bytes = relay.carried + 200 * turn
            for _ in range(300):
                x += 1
            assert_matches(x, np.full(2, 300.0 * turn))
        assert relay.connections > 1
    assert eventually(lambda: not sender.is_alive())


def test_a_refusal_reaches_the_user(server):
    with tt.connect(server.url, name="gone", new=True) as ctx:
        x = tt.ones(2)
        ctx.sync()
        server.ask("DeleteContext", pb.DeleteContextRequest(name="gone"))
        with pytest.raises(tt.Error, match="deleted"):
            x.resolve()
