"""The `teletensor` command, and connecting to it."""

import http.server
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import teletensor as tt
from support import Server, assert_matches, refused_start, run_command
from teletensor._transport import handshake
from teletensor_protocol.v1 import service_pb2 as pb


def test_it_prints_one_url_with_a_new_token(server):
    with Server() as other:
        assert other.url == f"teletensor://127.0.0.1:{other.port}?token={other.token}"
        assert len(other.token) >= 32
        assert other.token != server.token
        with tt.connect(other.address, token=other.token + "\n") as ctx:
            assert other.token not in repr(ctx)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.large
def test_it_stops_cleanly_in_the_middle_of_work(number):
    with Server("--drain-time", "0.5s") as busy, tt.connect(busy.url):
        x = tt.zeros((2000, 2000), tt.int64)
        x.status()
        for _ in range(100):
            x = x @ x
        busy.process.send_signal(number)
        assert busy.process.wait(30) == 0
        assert busy.process.stdout.read() == ""


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_port_in_use_is_an_error(server, host):
    result = refused_start(listen=f"{host}:{server.port}")
    assert (result.returncode, result.stdout) == (1, "")
    assert "already in use" in result.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--no-auth", "--listen", "0.0.0.0:0"], "--no-auth is refused off loopback"),
        (["--no-auth", "--listen", "[::]:0"], "--no-auth is refused off loopback"),
        (["--listen", "7531"], "write HOST:PORT"),
        (["--listen", "127.0.0.1:70000"], "write HOST:PORT"),
        (["--memory-limit", "lots"], "is not a size"),
    ],
)
def test_bad_flags(flags, message):
    result = run_command("serve", *flags)
    assert result.returncode != 0
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_a_unix_socket_is_private_and_not_taken_over(tmp_path):
    path = tmp_path / "a b"
    with Server("--no-auth", listen=f"unix:{path}"), tt.connect(f"unix:{path}"):
        assert path.stat().st_mode & 0o077 == 0
        assert "already in use" in refused_start(listen=f"unix:{path}").stderr
        assert_matches(tt.ones(1), [1.0])


def test_a_configured_token_is_used_and_not_printed(monkeypatch):
    with Server(env={"TELETENSOR_TOKEN": "sesame"}) as configured:
        assert "sesame" not in configured.url
        monkeypatch.setenv("TELETENSOR_ADDRESS", configured.url)
        monkeypatch.setenv("TELETENSOR_TOKEN", "sesame")
        with tt.connect() as ctx:
            assert configured.address in repr(ctx)


@pytest.mark.parametrize(("token", "message"), [("wrong", "refused the token"), (None, "needs a")])
def test_a_wrong_token(server, token, message):
    with pytest.raises(PermissionError, match=message) as caught:
        tt.connect(server.address, token=token)
    assert caught.value.code is grpc.StatusCode.UNAUTHENTICATED


@pytest.mark.parametrize(
    "address", ["", "http://127.0.0.1:1", "127.0.0.1:port?token=secret", "unix:"]
)
def test_an_unreadable_address(address):
    with pytest.raises(ValueError, match="cannot read the address") as caught:
        tt.connect(address)
    assert "secret" not in str(caught.value)


def test_a_closed_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionError, match=r"cannot connect .* refused"):
            tt.connect(f"127.0.0.1:{unused.getsockname()[1]}")


def test_a_web_server():
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as web:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        with pytest.raises(ConnectionError, match="does not speak gRPC"):
            tt.connect(f"127.0.0.1:{web.server_port}")
        web.shutdown()


def test_a_silent_server():
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(ConnectionError, match="does not answer"),
    ):
        tt.connect(f"127.0.0.1:{silent.getsockname()[1]}")


def test_another_grpc_server_and_one_of_another_version():
    other = grpc.server(ThreadPoolExecutor(1))
    address = f"127.0.0.1:{other.add_insecure_port('127.0.0.1:0')}"
    other.start()
    with pytest.raises(ConnectionError, match="not a teletensor server"):
        tt.connect(address)
    welcome = pb.CreateContextResponse(protocol_version=99)
    answer = grpc.unary_unary_rpc_method_handler(lambda *_: welcome.SerializeToString())
    methods = {"CreateContext": answer}
    other.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(handshake.SERVICE[1:], methods)]
    )
    with pytest.raises(RuntimeError, match=r"protocol version 99 .* too new"):
        tt.connect(address)
    welcome.protocol_version = 2
    with pytest.raises(RuntimeError, match=r"version 2 .* too old.* Upgrade teletensor there"):
        tt.connect(address)
    other.stop(0).wait()


def test_a_newer_client(server, monkeypatch):
    monkeypatch.setattr(handshake, "PROTOCOL_VERSION", 99)
    advice = r"version 99 is too new.* Upgrade teletensor on the server, and restart it"
    with pytest.raises(RuntimeError, match=advice):
        tt.connect(server.url, new=True)
