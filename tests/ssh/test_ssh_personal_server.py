"""The server at the other end: one for each user, private, and there until it is stopped."""

import os
import signal
import socket
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import teletensor as tt
from support import eventually
from support.command import teletensor


def test_it_outlives_the_tunnel_and_is_found_again(box, monkeypatch):
    with tt.connect("ssh://box", name="kept") as ctx:
        assert tt.connect("ssh://box/", name="kept") is ctx
        assert repr(ctx) == "<teletensor.Context 'kept' on the server at ssh://box>"
        ctx["x"] = tt.arange(3)
        first = box.card()
    assert not box.clients()
    monkeypatch.setenv("TELETENSOR_ADDRESS", "ssh://box")
    monkeypatch.setenv("TELETENSOR_TOKEN", "for another server")
    with tt.connect(name="kept") as ctx:
        assert ctx["x"].resolve().tolist() == [0, 1, 2]
    assert box.card() == first


def test_it_is_private_and_its_token_is_in_no_process_list(box, ctx):
    card, [path], [server] = box.card(), box.cards(), box.servers()
    local_socket = Path(ctx._attachment.link.address.host)
    for folder in (path.parent, Path(card["socket"]).parent, local_socket.parent):
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert not server.net_connections("inet")
    with pytest.raises(PermissionError, match="needs a token"):
        tt.connect(f"unix:{card['socket']}")
    bridges = [x for x in psutil.process_iter(["cmdline"]) if "tunnel" in (x.info["cmdline"] or ())]
    for process in filter(box.is_at_home, [server, *bridges]):
        assert card["token"] not in str([process.cmdline(), process.environ()])
    for process in box.clients():
        assert card["token"] not in str([process.cmdline(), process.environ()])
    assert card["token"] not in path.with_name("server.log").read_text()
    ctx.close()
    assert not local_socket.parent.exists()


def test_paths_start_from_the_home_folder_there(box, ctx, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files, x = ctx.files, np.arange(3.0)
    files.makedirs("data")
    tt.save("data/a.npy", tt.asarray(x))
    np.save(box.home / "b.npy", x + 1)
    np.save("b.npy", x + 2)
    assert (np.load(box.home / "data/a.npy") == x).all()
    for path, first in [("~/data/a.npy", 0), ("data/../b.npy", 1), (tmp_path / "b.npy", 2)]:
        assert float(tt.load(path)[0]) == first
    assert {"b.npy", "data"} <= {*files.list()} == {*files.list("~")}
    assert files.glob("*.npy") == ["b.npy"]
    assert files.glob("d*/**/*.npy") == ["data/a.npy"]
    assert files.glob("~/*.npy") == [f"{box.home}/b.npy"]
    assert files.isdir(f"~{box.user}") == os.path.isdir(os.path.expanduser(f"~{box.user}"))
    files.write_bytes("~nobody-at-all", b"1")
    assert (box.home / "~nobody-at-all").read_bytes() == b"1"
    with pytest.raises(FileNotFoundError, match="home folder there"):
        tt.load("missing.npy")
    with pytest.raises(PermissionError, match="for a URL, run a server with --root"):
        tt.load("s3://bucket/x.npy")


def test_commands_see_it_and_stop_it_and_names_come_back(box, monkeypatch):
    with tt.connect("ssh://box", name="survey", new=True) as ctx:
        ctx["x"] = x = tt.arange(3)
        ctx.sync()
        assert "survey" in teletensor("status", "ssh://box").out
        with monkeypatch.context() as there:
            there.setenv("HOME", str(box.home))
            there.delenv("XDG_STATE_HOME", raising=False)
            assert "survey" in teletensor("status", "--personal").out
            assert teletensor("stop", "ssh://box").out == "stopped the server at ssh://box\n"
            assert "no personal server" in teletensor("status", "--personal").complaint()
            assert teletensor("stop").out == "no personal server is running on this machine\n"
        with pytest.raises(ConnectionError, match=r"ssh://box has stopped.*server\.log"):
            x.resolve()
    assert "no server is running" in teletensor("health", "ssh://box").complaint()
    assert not box.servers() and not box.cards()
    with tt.connect("ssh://box", name="survey", new=True) as ctx:
        assert ctx["x"].resolve().tolist() == [0, 1, 2]


def test_after_a_crash_the_same_line_starts_another(box):
    old = tt.connect("ssh://box", name="crash")
    old["x"] = x = tt.arange(3)
    old.checkpoint()
    box.end_servers(signal.SIGKILL)
    with tt.connect("ssh://box", name="crash") as new:
        assert new is not old and new["x"].resolve().tolist() == [0, 1, 2]
        with pytest.raises(ConnectionError, match="arrays are gone"):
            x.resolve()


def test_clients_at_once_share_one_with_the_users_harmless_settings(box):
    box.end_servers()
    state = box.folder / ("long" * 30)
    with socket.create_server(("127.0.0.1", 0)) as busy:
        taken = f"127.0.0.1:{busy.getsockname()[1]}"
        settings = (
            "CPU_DEVICES=2 NO_AUTH=1 TOKEN=guessable TLS=1",
            f"LISTEN={taken} METRICS={taken}",
        )
        variables = [f"TELETENSOR_{x}" for x in " ".join(settings).split()]
        box.on_login(f"export XDG_STATE_HOME={state} {' '.join(variables)}")
        code = "import teletensor as tt; print(*tt.connect('ssh://box').devices())"
        command = [sys.executable, "-c", code]
        clients = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
        assert all("cpu:1" in x.communicate(timeout=100)[0] for x in clients)
    [server], card = box.servers(), box.card()
    assert not server.net_connections("inet")
    with pytest.raises(PermissionError, match="refused the token"):
        tt.connect(f"unix:{card['socket']}", token="guessable")
    box.end_servers(signal.SIGKILL)

    box.on_login(f"export XDG_STATE_HOME={state} TELETENSOR_MEMORY_LIMIT=plenty")
    with pytest.raises(ConnectionError, match=r"TELETENSOR_MEMORY_LIMIT.*plenty.*server\.log"):
        tt.connect("ssh://box", new=True)
    assert eventually(lambda: not box.servers())
    assert not box.cards() and not Path(card["socket"]).parent.exists()
