"""With no flags, names and the URL outlast the server."""

import os
import resource
import signal
import socket

import numpy as np
import pytest

import teletensor as tt
from support import EXHAUSTIVE, Relay, Server, eventually, run_python
from support.command import teletensor
from teletensor_server.gateway import listener
from teletensor_server.process import state_folder
from teletensor_server.process.personal import PersonalServer
from teletensor_server.process.state_folder import StateFolder


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    return {"XDG_STATE_HOME": str(tmp_path)}


def folder_for(address):
    return state_folder.default_for(listener.parse(address))


def test_what_a_client_leaves_outlasts_a_kill(home):
    changes = {
        "set": lambda ctx: ctx.__setitem__("new", 2),
        "update": lambda ctx: ctx["v"].assign_add(1),
        "write": lambda ctx: ctx["a"].__setitem__(0, 5),
        "delete": lambda ctx: ctx.__delitem__("v"),
        "publish": lambda ctx: ctx.publish("v"),
        "register": lambda ctx: ctx.register_function(tt.function(abs).trace(np.ones(())), "f"),
    }
    with Server(env=home) as first:
        # While these stay, the server does not save of its own accord.
        others = {name: tt.connect(first.url, name=name, new=True) for name in [*changes, "exit"]}
        for name, change in changes.items():
            others[name]["v"] = tt.Variable(1, device=others[name].devices()[0])
            others[name]["a"] = np.zeros(2)
            others[name].checkpoint()
            with tt.connect(first.url, name=name, new=True) as ctx:
                change(ctx)
        code = "import sys, teletensor as tt; tt.connect(sys.argv[1], name='exit')['x'] = 3"
        assert run_python(code, first.url).stderr == ""
    for ctx in others.values():
        ctx.close()
    with Server(env=home) as second:
        assert second.url == first.url
        for name, is_kept in {
            "set": lambda ctx: ctx["new"] == 2,
            "update": lambda ctx: ctx["v"] == 2,
            "write": lambda ctx: ctx["a"].tolist() == [5, 0],
            "delete": lambda ctx: "v" not in ctx,
            "publish": lambda ctx: ctx.published["default/v"] == 1,
            "register": lambda ctx: ctx.execute("f", np.array(-4.0))[0] == 4,
            "exit": lambda ctx: ctx["x"] == 3,
        }.items():
            with tt.connect(first.url, name=name, new=True) as ctx:
                assert is_kept(ctx), name


def test_the_last_checkpoint_outlasts_a_cut_link(server):
    with Relay(server.port) as relay, tt.connect(server.url, name="cut", new=True) as staying:
        with tt.connect(relay.address, token=server.token, name="cut") as ctx:
            ctx["before_the_cut"] = 1
            ctx.sync()
            relay.cut()
        assert [*server.state.rglob("before_the_cut-*.npy")]
        staying.delete_context("cut")


def test_a_taken_port_a_full_disk_and_a_closed_terminal(home):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        folder_for("127.0.0.1:0").keep_port(port := taken.getsockname()[1])
        server = Server(env=home)
    with server:
        assert server.port not in (None, port)
        server.set_limit(resource.RLIMIT_FSIZE, 10_000)
        ctx = tt.connect(server.url, name="work", new=True)
        ctx["x"] = tt.zeros(10_000)
        with pytest.raises(OSError, match="checkpoint of 'work'"):
            ctx.close()
        server.set_limit(resource.RLIMIT_FSIZE, -1)
        server.process.send_signal(signal.SIGHUP)
        is_ignored = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN  # as under nohup
        if is_ignored:
            server.process.terminate()
        assert server.process.wait(20) == 0
    assert len([*folder_for(server.address).path.glob("contexts/work-*/x-*.npy")]) == 1


def test_each_running_server_has_a_folder_of_its_own(home, tmp_path):
    addresses = ["127.0.0.1:7531", "127.0.0.1:7532", "[::1]:7531", "unix:/a", "unix:/b"]
    addresses += ["127.0.0.1:0"] * 2
    folders = list(map(folder_for, addresses))
    found = [(x.path, x.token()) for x in folders]
    assert len({x for pair in found for x in pair}) == 2 * len(addresses)
    with pytest.raises(ValueError, match="already in use"):
        folder_for(addresses[0])
    folders[-1].keep_port(40000)
    del folders
    assert [(x.path, x.token()) for x in list(map(folder_for, addresses))] == found
    assert folder_for("127.0.0.1:40000").path == found[-1][0]
    for path, _ in found:
        assert path.is_relative_to(tmp_path)
        assert (path.stat().st_mode | (path / "token").stat().st_mode) & 0o077 == 0


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [(lambda x: x.chmod(0o640), "other accounts"), (lambda x: x.write_bytes(b"\xff"), "damaged")],
)
def test_a_spoilt_token_is_refused_until_it_is_deleted(tmp_path, spoil, problem):
    folder = StateFolder(tmp_path)
    old = folder.token()
    spoil(tmp_path / "token")
    with pytest.raises(ValueError, match=problem):
        folder.token()
    (tmp_path / "token").unlink()
    assert folder.token() != old


def test_opting_out_writes_nothing(home, tmp_path):
    with Server("--no-state", env=home) as server, tt.connect(server.url, name="work") as ctx:
        ctx["x"] = 1
        with pytest.raises(RuntimeError, match="--no-state"):
            ctx.checkpoint()
    assert not [*tmp_path.iterdir()]


def test_a_home_that_cannot_be_written_refuses_only_names():
    with Server(env={"XDG_STATE_HOME": os.devnull}) as server, tt.connect(server.url):
        assert tt.ones(2).sum() == 2
        with pytest.raises(OSError, match=r"would lose the names.*--state-dir.*--no-state"):
            tt.connect(server.url, name="work")


@pytest.mark.skipif(not EXHAUSTIVE, reason="it waits for the server to give up")
def test_a_long_update_holds_up_no_neighbour_and_no_stop(tmp_path):
    flags = "--state-dir", str(tmp_path), "--checkpoint-interval", "0.1s", "--drain-time", "0.1s"
    with Server(*flags) as server:
        careless = tt.connect(server.url, name="careless")
        careless["note"], careless["v"] = 1, (v := tt.Variable(tt.zeros((2, 500_000))))
        np.add.at(v, tt.zeros(2_000_000, dtype="i8"), 1.0)
        with tt.connect(server.url, name="neighbour") as neighbour:
            for name in "abc":
                neighbour[name] = 1
                assert eventually(lambda name=name: [*tmp_path.glob(f"contexts/*/{name}-*.npy")])
            server.process.terminate()
            assert server.process.wait(20) in (0, 1)  # 0 if v was saved before its update began
        careless.patience = 0
        careless.close()
    with Server(*flags) as server, tt.connect(server.url, name="careless") as ctx:
        assert ctx["note"] == 1


@pytest.mark.skipif(not EXHAUSTIVE, reason="one more server to start")
def test_stopping_the_personal_server_says_what_it_could_not_save(home):
    card, connection = PersonalServer().connect(may_start=True)
    connection.close()
    try:
        ctx = tt.connect(f"unix:{card.socket}", token=card.token, name="work")
        resource.prlimit(card.pid, resource.RLIMIT_FSIZE, (10_000, -1))
        ctx["x"] = tt.zeros(10_000)
        ctx.sync()
    finally:
        result = teletensor("stop")
    assert "could not save all of its named contexts" in result.complaint()
    ctx.close()
