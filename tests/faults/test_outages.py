"""Silent links, servers that are away or restarted, and leases."""

import signal
import threading
import time

import numpy as np
import pytest

import teletensor as tt
from support import (
    EXHAUSTIVE,
    Relay,
    Server,
    assert_equal_arrays,
    assert_matches,
    endless_loop,
    eventually,
    interrupted_after,
)
from teletensor._transport import patience, watchdog

BIG = np.random.default_rng(0).random(3_000_000)  # which is not compressed


@pytest.fixture
def tick(monkeypatch):
    """The watchdog's second, which only the long run leaves at its real length."""
    if not EXHAUSTIVE:
        monkeypatch.setattr(watchdog, "TICK_SECONDS", 0.05)
    return watchdog.TICK_SECONDS


@pytest.fixture
def relay(server):
    with Relay(server.port) as running:
        yield running


@pytest.fixture
def far(tick, relay, server):
    with tt.connect(relay.address, token=server.token) as ctx:
        yield ctx


def test_a_silent_link_is_replaced(far, relay):
    x = tt.zeros(2)
    for n in (1, 2):
        far.sync()
        relay.silence()
        x += 1
        assert_matches(x, np.full(2, float(n)))


def test_a_silent_link_is_replaced_while_nobody_waits(far, relay):
    far.sync()
    relay.silence()
    assert eventually(lambda: relay.connections > 1, 30)


def test_transfers_go_on_after_silence_and_hold_nothing(far, relay):
    relay.silence_after_bytes = BIG.nbytes * 0.8
    x = tt.asarray(BIG)
    relay.silence_after_bytes = relay.carried + BIG.nbytes * 0.3
    assert_equal_arrays(x.resolve(), BIG)
    assert relay.silence_after_bytes is None
    assert relay.carried < 2.5 * BIG.nbytes  # starting again would carry 3.1 times
    del x
    assert eventually(lambda: far.stats().live_bytes == 0)


@pytest.mark.timeout(600)
def test_a_healthy_link_is_kept_behind_a_proxy_with_an_idle_limit(server, tick):
    with Relay(server.port, 60 * tick) as relay, tt.connect(relay.address, token=server.token):
        x = endless_loop(tt.zeros(1))  # the server has no reply to send either
        with interrupted_after(70 * tick):
            x.resolve()
        assert relay.connections == 1


@pytest.mark.timeout(600)
def test_a_link_so_slow_that_a_chunk_seems_like_silence(far, relay, tick):
    x = tt.asarray(BIG[:150_000])
    relay.bytes_per_second = x.nbytes / (20 * tick)
    assert_equal_arrays(x.resolve(), BIG[:150_000])


@pytest.mark.parametrize(
    "wait",
    [
        lambda x: x.resolve(),
        lambda x: tt.asarray(BIG),
        lambda x: tt.zeros(BIG.shape).resolve(),
        lambda x: [-x for _ in range(100_000)],
    ],
    ids=["read", "upload", "download", "room"],
)
@pytest.mark.large
def test_a_call_says_once_that_it_waits_and_gives_up(far, relay, wait, caplog, monkeypatch):
    monkeypatch.setattr(patience, "_QUIET_SECONDS", 0)
    x, far.patience = tt.zeros(2), 0.6
    far.sync()
    relay.is_down = True
    relay.cut()
    x += 1
    with pytest.raises(ConnectionError, match=r"lost the connection.*gave up after 0.6 s"):
        wait(x)
    assert len(caplog.messages) == 1
    assert "waiting up to 0.6 s" in caplog.messages[0]
    far.patience = None
    threading.Timer(0.1, setattr, (relay, "is_down", False)).start()
    assert_matches(x, np.ones(2))
    assert eventually(lambda: far.stats().live_tensors == 1)


def test_connecting_again_in_an_outage(far, relay, server):
    far.sync()
    relay.is_down = True
    relay.cut()
    assert eventually(lambda: not far._attachment.link.is_up)
    with pytest.raises(ConnectionError, match="will work again"):
        tt.connect(relay.address, token=server.token)
    relay.is_down = False
    far.sync()
    assert tt.connect(relay.address, token=server.token) is far


def test_the_patience_is_checked(server, ctx, monkeypatch):
    assert ctx.patience == 60
    for bad in (-1, "soon", float("nan")):
        with pytest.raises(ValueError, match="number of seconds"):
            ctx.patience = bad
    monkeypatch.setenv("TELETENSOR_PATIENCE", "inf")
    with tt.connect(server.url, new=True) as other:
        assert other.patience == float("inf")
    monkeypatch.setenv("TELETENSOR_PATIENCE", "1m")
    with pytest.raises(ValueError, match="TELETENSOR_PATIENCE"):
        tt.connect(server.url, new=True)


@pytest.mark.parametrize("flags", [[], ["--no-auth"]])
@pytest.mark.parametrize("size", [1, 1 << 20])
@pytest.mark.large
def test_an_old_handle_says_that_the_server_restarted(flags, size):
    with Server(*flags) as first, tt.connect(first.url) as ctx:
        x = tt.ones(size)
        ctx.sync()
        first.kill()
        with Server(*flags, listen=first.address) as second:
            with tt.connect(second.url, new=True):
                assert tt.zeros(size).sum() == 0  # it has the id that x had
                with pytest.raises(ConnectionError, match="restarted"):
                    x.resolve()
            with tt.connect(second.url):
                assert_matches(tt.ones(1), [1.0])


def test_leases():
    flags = "--lease", "0.5s", "--memory-limit", "10MB", "--spill-limit", "0"
    with Server(*flags) as server, Relay(server.port) as relay:
        away = tt.connect(relay.address, token=server.token, name="survey")
        away["kept"], unnamed = np.arange(3), tt.zeros(1_000_000)
        away.sync()
        with tt.connect(server.url) as idle:
            mine = tt.ones(1)
            relay.is_down = True
            relay.cut()
            assert not tt.zeros(1_000_000).status().ok
            assert eventually(lambda: tt.zeros(1_000_000).status().ok)
            time.sleep(0.7)
            assert_matches(mine, [1.0])  # a client that is connected is not away
            assert idle.list_contexts() == ["survey"]
        relay.is_down = False
        with pytest.raises(LookupError, match=r"lease ended.*unnamed arrays were freed"):
            unnamed.resolve()
        with tt.connect(relay.address, token=server.token, name="survey") as back:
            assert_matches(back["kept"], np.arange(3))


@pytest.mark.large
def test_the_end_of_a_lease_stops_a_loop():
    with Server("--lease", "0.5s") as server, Relay(server.port) as relay:
        away = tt.connect(relay.address, token=server.token, name="survey")
        away["steps"] = steps = tt.Variable(0.0)
        away.sync()
        carried, looping = relay.carried, endless_loop(steps.read_value())
        assert eventually(lambda: relay.carried > carried + 300)
        time.sleep(0.2)
        relay.is_down = True
        relay.cut()
        process = server.worker()
        assert eventually(lambda: process.cpu_percent(0.3) < 10)
        relay.is_down = False
        with pytest.raises(LookupError, match=r"lease ended.*work was stopped"):
            looping.resolve()
        with tt.connect(server.url, name="survey") as back:
            assert_matches(back["steps"], np.float64(0))


def test_ctrl_c_during_an_outage_reaches_the_server():
    with Server() as server, Relay(server.port) as relay:
        with tt.connect(relay.address, token=server.token) as ctx:
            x = tt.zeros(1)
            ctx.sync()
            carried, looping = relay.carried, endless_loop(x)
            assert eventually(lambda: relay.carried > carried + 300)
            time.sleep(0.2)
            relay.is_down = True
            relay.cut()
            with interrupted_after(1.5):
                looping.resolve()
            relay.is_down = False
            assert "cancelled" in looping.status().message  # Ctrl-C reached it all the same
            assert_matches(x, [0.0])
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(10) == 0
