"""The real nginx, with deploy/nginx.conf, in front of a server."""

import os
import shutil
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import teletensor as tt
from support import (
    EXHAUSTIVE,
    ROOT,
    Relay,
    Server,
    Team,
    assert_equal_arrays,
    assert_matches,
    eventually,
)

CONFIGURATION = ROOT / "deploy/nginx.conf"
NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
# .ci/run names it, so that there these tests fail without it.
NGINX = os.environ.get("TELETENSOR_TEST_NGINX", NGINX)
CERTIFY = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=nginx "
    "-addext subjectAltName=IP:127.0.0.1 -out teletensor.pem -keyout teletensor.key"
)

pytestmark = pytest.mark.skipif(NGINX is None, reason="nginx is not installed")


class Nginx:
    def __init__(self, folder, server_port):
        self.folder = folder
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        subprocess.run(CERTIFY.split(), cwd=folder, check=True, capture_output=True)
        (folder / "nginx.conf").write_text(self._configuration(server_port))
        command = [NGINX, "-c", folder / "nginx.conf", "-g", "daemon off;"]
        self.master = psutil.Popen(command)
        assert eventually(self.master.children)

    def _configuration(self, server_port):
        built_in = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        moves = {
            "listen 443": f"listen 127.0.0.1:{self.port}",
            "127.0.0.1:7531": f"127.0.0.1:{server_port}",
            **dict.fromkeys(
                ["/run/", "/var/log/nginx/", "/etc/ssl/certs/", "/etc/ssl/private/"],
                f"{self.folder}/",
            ),
            "http {": "http { access_log off; "
            + "".join(f"{x}_temp_path {self.folder}/{x}; " for x in built_in),
        }
        text = CONFIGURATION.read_text()
        for old, new in moves.items():
            assert old in text
            text = text.replace(old, new)
        return text

    def connect(self, token, name=None, relay=None):
        address = relay.address if relay else f"127.0.0.1:{self.port}"
        url = f"teletensor://{address}?ca={self.folder}/teletensor.pem"
        return tt.connect(url, token=token, name=name, new=True)

    def reload(self):
        """Returns the old workers."""
        old = self.master.children()
        self.master.send_signal(signal.SIGHUP)
        return old

    def logs(self):
        return "".join(path.read_text() for path in self.folder.glob("*.log"))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.master.terminate()
        self.master.wait()


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    with Team(tmp_path_factory.mktemp("team")) as running:
        yield running


@pytest.fixture(scope="module")
def nginx(team, tmp_path_factory):
    with Nginx(tmp_path_factory.mktemp("nginx"), team.port) as running:
        yield running
        assert not any(token in running.logs() for token in team.tokens.values())


def test_reloads_in_the_middle_of_transfers_lose_and_repeat_nothing(team, nginx):
    array = np.random.default_rng(0).random((1 << 28 if EXHAUSTIVE else 1 << 26) // 8)

    def reloaded_during(work):
        began, connections = relay.carried, relay.connections
        relay.bytes_per_second = 2 * array.nbytes
        transfer = pool.submit(work)
        assert eventually(lambda: relay.carried - began > array.nbytes / 2)
        relay.bytes_per_second = 1 << 20  # too slow to finish before the old workers go
        old_workers, count, updates = nginx.reload(), tt.zeros((), tt.int64), 0
        while any(worker.is_running() for worker in old_workers):
            assert updates < 10_000, "the old workers stay"
            count += 1
            updates += 1
            time.sleep(0.002)
        assert not transfer.done()
        relay.bytes_per_second = None
        result = transfer.result()
        assert_matches(count, np.int64(updates))
        assert relay.connections > connections
        assert relay.carried - began < 1.5 * array.nbytes  # it did not start again
        return result

    with (
        ThreadPoolExecutor(1) as pool,
        Relay(nginx.port) as relay,
        nginx.connect(team.tokens["alice"], relay=relay),
    ):
        x = reloaded_during(lambda: tt.asarray(array))
        assert_equal_arrays(reloaded_during((x * 2).resolve), array * 2)


def test_errors_come_through_as_they_are(team, nginx):
    with pytest.raises(tt.Error, match="refused the token"):
        nginx.connect("wrong")
    with nginx.connect(team.tokens["alice"]) as ctx:
        with pytest.raises(KeyError, match="absent"):
            ctx["absent"]
        with pytest.raises(ValueError, match="negative integer powers"):
            (tt.asarray([2]) ** tt.asarray([-1])).resolve()
        # The server refuses this upload while nginx is still taking it in.
        with pytest.raises(MemoryError, match="limit"):
            tt.asarray(np.broadcast_to(0.0, 1 << 36))
        assert_matches(tt.arange(3) + 1, np.arange(3) + 1)


def test_a_revoked_token_ends_an_open_stream(team, nginx):
    with nginx.connect(team.tokens["bob"]):
        x = tt.arange(3)
        assert x.sum() == 3
        team.file.revoke("bob")
        with pytest.raises(PermissionError, match="revoked"):
            eventually(lambda: x.sum() != 3)


def test_a_client_waits_out_bad_gateways_while_the_server_restarts(tmp_path):
    flags, env = ("--state-dir", tmp_path / "state"), {"TELETENSOR_TOKEN": "kept"}
    with Server(*flags, env=env) as first, Nginx(tmp_path, first.port) as nginx:
        ctx = nginx.connect("kept", name="survey")
        ctx["x"] = x = tt.arange(3)
        ctx.sync()
        first.process.terminate()
        assert first.process.wait() == 0
        ctx.patience = 0.2
        with pytest.raises(ConnectionError):
            (x + 1).resolve()
        with pytest.raises(ConnectionError, match=r"proxy .* cannot reach its server .*502"):
            nginx.connect("kept")
        ctx.patience = 60
        with Server(*flags, listen=first.address, env=env):
            with pytest.raises(tt.Error, match="restarted"):
                (x + 1).resolve()
            with nginx.connect("kept", name="survey") as ctx:
                assert_matches(ctx["x"], np.arange(3))


@pytest.mark.skipif(not EXHAUSTIVE, reason="takes several seconds")
def test_more_calls_than_nginx_allows_on_a_connection(team, nginx):
    """Its limits are 128 at once, and 1,000 in all."""
    array = np.arange(150_000.0)
    with nginx.connect(team.tokens["alice"]), ThreadPoolExecutor(200) as pool:
        x = tt.asarray(array)
        agreements = pool.map(lambda n: ((x + n).resolve() == array + n).all(), range(1200))
        assert all(agreements)
