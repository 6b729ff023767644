"""A tunnel that drops is reopened, with the handles intact."""

import signal
import sys

import numpy as np
import pytest

import teletensor as tt
from support import Relay, eventually
from teletensor._transport import watchdog

pytestmark = pytest.mark.large


@pytest.fixture
def relay(box):
    with Relay(box.port) as relay:
        box.configure(f"Port {relay.address.rpartition(':')[2]}")
        yield relay


def test_each_update_happens_once_though_ssh_is_killed(box, ctx):
    x = tt.zeros(3)
    for _ in range(2):
        for _ in range(500):
            x += 1
        box.cut()
        x += 1
        ctx.sync()
    assert x.resolve().tolist() == [1002] * 3
    assert len(box.clients()) == 1


def test_transfers_go_on_after_a_reset_and_use_no_shared_memory(relay, ctx):
    data = np.random.default_rng(0).random(3 << 20)
    relay.cut_after_bytes, relay.pause_before_cut = data.nbytes * 3 // 4, 0.2
    x = tt.asarray(data)
    relay.cut_after_bytes = relay.carried + data.nbytes * 3 // 4
    assert (x.resolve() == data).all()
    assert relay.connections == 3
    assert 2 * data.nbytes < relay.carried < 3.4 * data.nbytes


def test_a_silent_link_is_replaced(box, relay, monkeypatch):
    with tt.connect("ssh://box", new=True) as ctx:
        x = tt.arange(4)
        ctx.sync()
        [silent] = box.clients()
        relay.silence()
        monkeypatch.setattr(watchdog, "TICK_SECONDS", 0.02)
        assert eventually(lambda: not silent.is_running())
        monkeypatch.setattr(watchdog, "TICK_SECONDS", 1.0)
        assert float(x.sum()) == 6


def test_handles_wait_for_sshd_to_come_back(box):
    with tt.connect("ssh://box") as ctx:
        x, link = tt.arange(4), ctx._attachment.link
        with box.refusing():
            box.cut()
            assert eventually(lambda: "refused" in getattr(link.outbox.outage, "reason", ""))
            ctx.patience = 0.1
            with pytest.raises(ConnectionError, match=r"ssh://box.*Connection refused") as caught:
                x.resolve()
            assert link.address.host not in str(caught.value)
            with pytest.raises(ConnectionError, match=r"Connection refused.*will work again"):
                tt.connect("ssh://box")
        ctx.patience = 60
        assert float(x.sum()) == 6
        assert tt.connect("ssh://box") is ctx


def test_another_machine_with_the_same_home_is_not_taken_for_a_restart(box, ctx):
    x, link = tt.arange(4), ctx._attachment.link
    code = "import socket; socket.gethostname = lambda: 'twin'; import teletensor_server.__main__"
    box.install(box.tools / "teletensor", f'{sys.executable} -c "{code}"')
    box.cut()
    assert eventually(lambda: "now leads to 'twin'" in getattr(link.outbox.outage, "reason", ""))
    box.reset()
    assert float(x.sum()) == 6


def test_handles_say_that_the_server_has_restarted(box, ctx):
    x = tt.arange(4)
    ctx.sync()
    with ctx._attachment.link.tunnel._logging_in:  # holds back the reopening
        box.end_servers(signal.SIGKILL)
        tt.connect("ssh://box", new=True).close()
    with pytest.raises(ConnectionError, match="ssh://box has restarted"):
        x.resolve()
    assert eventually(lambda: not box.clients())
