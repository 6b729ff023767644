"""TLS: the server's own certificate, an operator's, a client's, and plain text."""

import argparse
import base64
import contextlib
import http.server
import select
import shutil
import socket
import subprocess
import threading
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

import teletensor as tt
from support import EXHAUSTIVE, Relay, Server, assert_matches, eventually, run_python
from support.certificates import Issued
from teletensor_connect import addresses, dialing, pem, trust
from teletensor_connect.addresses import Tls
from teletensor_connect.channels import ChannelFactory
from teletensor_server.gateway import listener, own_certificate
from teletensor_server.storage import home

PIN = "0123456789abcdef" * 4
HERE = ["127.0.0.1"]


def pin_of(server):
    return urllib.parse.parse_qs(urllib.parse.urlsplit(server.url).query)["fingerprint"][0]


def local_url(server, port=None):
    return f"127.0.0.1:{port or server.port}?{server.url.partition('?')[2]}"


def assert_works(address, **options):
    with tt.connect(address, new=True, **options):
        assert_matches(tt.arange(3) * 2, [0, 2, 4])


def assert_refused(message, address, **options):
    with pytest.raises(ConnectionError, match=message) as caught:
        tt.connect(address, new=True, **options)
    assert caught.value.code is grpc.StatusCode.UNAUTHENTICATED


def listener_for(*flags):
    parser = argparse.ArgumentParser()
    listener.add_flags(parser)
    home.add_flags(parser)
    parser.set_defaults(no_auth=False)
    return listener.from_flags(parser.parse_args([str(x) for x in flags]))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tls")


@pytest.fixture(scope="module")
def own(folder):
    """A server off loopback that was told nothing about TLS."""
    with (
        (folder / "own.log").open("w") as log,
        Server(listen="0.0.0.0:0", env={"XDG_CONFIG_HOME": str(folder)}, stderr=log) as running,
    ):
        yield running


@pytest.fixture(scope="module")
def root(folder):
    return Issued(folder, "root")


@pytest.fixture(scope="module")
def leaf(folder, root):
    key = rsa.generate_private_key(65537, 2048)
    return Issued(folder, "leaf", Issued(folder, "intermediate", root), hosts=HERE, key=key)


@pytest.fixture(scope="module")
def operators(leaf):
    with Server(*leaf.flags) as running:
        yield running


@contextlib.contextmanager
def eavesdropper(issued):
    """A gRPC server that keeps the metadata of every call. With no certificate it is plain."""
    heard = []

    class Handler(grpc.GenericRpcHandler):
        def service(self, details):
            heard.append(dict(details.invocation_metadata))

    mock = grpc.server(ThreadPoolExecutor(1), [Handler()])
    if issued:
        pair = issued.key.read_bytes(), issued.cert.read_bytes()
        port = mock.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
    else:
        port = mock.add_insecure_port("127.0.0.1:0")
    mock.start()
    try:
        yield port, heard
    finally:
        mock.stop(0).wait()


# The server's own certificate


def test_off_loopback_the_url_has_the_fingerprint_of_a_private_certificate(own, folder):
    kept = folder / "teletensor/tls"
    certificate = pem.read_identity(kept / "certificate.pem", kept / "key.pem").certificate
    query = f"fingerprint={pem.fingerprint_of(certificate)}&token={own.token}"
    assert own.url == f"teletensor://{socket.gethostname()}:{own.port}?{query}"
    assert (kept.stat().st_mode | (kept / "key.pem").stat().st_mode) & 0o077 == 0
    years = certificate.not_valid_before_utc.year, certificate.not_valid_after_utc.year
    assert (years, pem.names_in(certificate)) == ((1970, 9999), ["teletensor"])
    assert_works(local_url(own))
    as_openssl_prints_it = bytes.fromhex(pin_of(own)).hex(":").upper()
    assert_works(f"127.0.0.1:{own.port}", token=own.token, fingerprint=as_openssl_prints_it)


def test_the_next_server_has_the_same_certificate_and_tls_works_on_loopback(own, folder):
    with Server("--tls", env={"XDG_CONFIG_HOME": str(folder)}) as second:
        assert pin_of(second) == pin_of(own)
        assert_works(second.url)


def test_servers_that_start_at_once_agree_on_one_certificate(tmp_path, monkeypatch):
    barrier, sign = threading.Barrier(4), own_certificate._sign
    monkeypatch.setattr(own_certificate, "_sign", lambda key: (barrier.wait(20), sign(key))[1])
    with ThreadPoolExecutor(4) as pool:
        started = list(pool.map(lambda _: listener_for("--tls", "--state-dir", tmp_path), range(4)))
    assert len({x.tls.query for x in started}) == 1
    assert [x.name for x in tmp_path.iterdir()] == ["tls"]
    assert started[0].secret_files == (tmp_path / "tls/key.pem",)


def test_a_crash_leaves_no_half_certificate(tmp_path):
    code = """
        import os, pathlib, sys
        from teletensor_server.gateway import own_certificate
        own_certificate.sync = lambda path: os._exit(9)
        own_certificate.files_in(pathlib.Path(sys.argv[1]))
    """
    assert run_python(code, str(tmp_path)).returncode == 9
    assert not (tmp_path / "tls").exists()
    assert all(path.exists() for path in own_certificate.files_in(tmp_path))


@pytest.mark.parametrize("which", [0, 1])
def test_a_damaged_certificate_or_key_is_an_error_and_is_not_replaced(tmp_path, which):
    files = own_certificate.files_in(tmp_path)
    path, good = files[which], pem.read_identity(*files)
    whole = path.read_bytes()
    first, *body, last = whole.splitlines()
    der = base64.b64decode(b"".join(body))
    flipped = (
        der[:i] + bytes([der[i] ^ 1]) + der[i + 1 :]
        for i in range(0, len(der), 1 if EXHAUSTIVE else 5)
    )
    variants = [b"%s\n%s%s\n" % (first, base64.encodebytes(x), last) for x in flipped]
    for damaged in (b"", whole[:100], *variants):
        path.write_bytes(damaged)
        try:
            harmless = pem.read_identity(*own_certificate.files_in(tmp_path))
        except ValueError as error:
            assert "damaged" in str(error)
        else:
            assert harmless == good
        assert path.read_bytes() == damaged
    path.unlink()
    with pytest.raises(ValueError, match=r"damaged.*No such file.*changes the URL"):
        own_certificate.files_in(tmp_path)
    assert not path.exists()


def test_a_large_transfer_and_a_cut_link_resume(own):
    data = np.random.default_rng(0).integers(0, 255, 24 << 20, np.uint8)
    with Relay(own.port) as relay, tt.connect(local_url(own, relay.address.split(":")[1])):
        relay.cut_after_bytes = data.nbytes // 2
        x = tt.asarray(data)
        total = tt.zeros((), tt.int64)
        for _ in range(3):
            total += 1
            relay.cut()
            total.resolve()
        relay.cut_after_bytes = relay.carried + data.nbytes // 2
        assert np.array_equal(x.resolve(), data)
        assert (int(total), relay.cut_after_bytes) == (3, None)


def test_a_cut_while_the_certificate_is_fetched_is_survived(own):
    with Relay(own.port) as relay:
        relay.cut_after_bytes = 1
        assert_works(local_url(own, relay.address.split(":")[1]))
        assert relay.cut_after_bytes is None


# Pinning


def test_no_token_goes_to_a_server_with_another_certificate(own, tmp_path):
    other = Issued(tmp_path, "teletensor", hosts=["teletensor", *HERE])
    with eavesdropper(other) as (port, heard):
        assert_refused("does not match the fingerprint", local_url(own, port))
        assert_refused("is not trusted", f"127.0.0.1:{port}?tls=1&token=secret")
        assert heard == []
        with pytest.raises(ConnectionError, match="not a teletensor server"):
            tt.connect(local_url(own, port), fingerprint=other.fingerprint)
        assert [x["authorization"] for x in heard] == [f"Bearer {own.token}"]


@pytest.mark.parametrize(
    ("has_tls", "message"), [(True, "does not match the fingerprint"), (False, "not speak TLS")]
)
def test_no_token_goes_to_a_server_that_takes_over_the_port(own, tmp_path, has_tls, message):
    other = Issued(tmp_path, "teletensor", hosts=["teletensor", *HERE]) if has_tls else None
    with (
        eavesdropper(other) as (port, heard),
        Relay(own.port) as relay,
        tt.connect(local_url(own, relay.address.split(":")[1])) as ctx,
    ):
        x = tt.ones(3)
        ctx.sync()
        ctx._attachment.link.replace_channel()  # as after a silence
        ctx.sync()
        relay._target = port
        relay.cut()
        with pytest.raises(ConnectionError, match=message):
            (x + 1).resolve()
        assert heard == []
        relay._target = own.port
        assert eventually(lambda: ctx._attachment.link.is_up)
        assert_matches(x + 1, [2.0] * 3)


def test_a_pin_admits_no_other_certificate_from_the_same_authority(operators, root, leaf, tmp_path):
    address = addresses.parse(operators.url, None, fingerprint=leaf.fingerprint)
    channels = ChannelFactory(address)
    channels.open().close()
    with eavesdropper(Issued(tmp_path, "leaf", root, hosts=HERE)) as (port, heard):
        credentials = channels._credentials.for_grpc
        with (
            grpc.secure_channel(f"127.0.0.1:{port}", credentials) as channel,
            pytest.raises(grpc.RpcError, match="CERTIFICATE_VERIFY_FAILED"),
        ):
            channel.unary_unary("/any/Call")(b"", 10, address.metadata)
        assert heard == []


@pytest.mark.parametrize("hosts", [["*.example.org"], ["192.0.2.1"], ["2001:db8::1"], []])
def test_a_pin_does_not_depend_on_the_names_in_the_certificate(root, tmp_path, hosts):
    issued = Issued(tmp_path, "gpu-box", root, hosts=hosts)
    with eavesdropper(issued) as (port, heard):
        with pytest.raises(ConnectionError, match="not a teletensor server"):
            tt.connect(f"127.0.0.1:{port}", fingerprint=issued.fingerprint)
        assert len(heard) == 1
        assert_refused("is not trusted.*mismatch", f"127.0.0.1:{port}", ca=root.cert)


def test_a_server_whose_certificate_has_expired(root, tmp_path):
    issued = Issued(tmp_path, "old", root, hosts=HERE, days=(-2, -1))
    with eavesdropper(issued) as (port, heard):
        for options in ({"ca": root.cert}, {"fingerprint": issued.fingerprint}):
            assert_refused("expired on", f"127.0.0.1:{port}", **options)
        assert heard == []


def test_a_closed_port_and_a_silent_one_are_no_mismatch(monkeypatch):
    monkeypatch.setattr(trust, "CONNECT_SECONDS", 0.1)
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        for message in ("cannot connect .* refused", "does not answer in TLS"):
            with pytest.raises(ConnectionError, match=message) as caught:
                tt.connect(f"127.0.0.1:{port.getsockname()[1]}", fingerprint=PIN)
            assert caught.value.code is grpc.StatusCode.UNAVAILABLE
            port.listen()


# Ends that disagree


def test_errors_say_what_to_do_and_the_logs_stay_quiet(own, server, folder, capfd):
    logged = (folder / "own.log").read_text()
    assert_refused("speaks TLS.*use the URL that the server printed", f"127.0.0.1:{own.port}")
    assert_refused("does not speak TLS.*plaintext=True", server.url, fingerprint=PIN)
    assert capfd.readouterr().err == ""
    assert_refused("does not speak TLS.*plaintext=True", server.url, tls=True)
    assert_refused("self.signed.*with its fingerprint", f"127.0.0.1:{own.port}?tls=1")
    assert capfd.readouterr().err.count("Handshake failed") <= 8
    assert (folder / "own.log").read_text() == logged


def test_plain_text_off_loopback_is_not_granted_by_the_url():
    with Server("--plaintext", listen="0.0.0.0:0") as plain:
        assert plain.url == f"teletensor://{socket.gethostname()}:{plain.port}?token={plain.token}"
        assert_works(local_url(plain), plaintext=True)


@pytest.mark.parametrize(
    ("text", "options", "tls"),
    [
        ("gpu-box:7531", {}, Tls()),
        ("gpu-box?token=t", {"tls": False, "plaintext": False}, Tls()),
        ("192.0.2.1", {}, Tls()),
        ("[2001:db8::1]:1", {}, Tls()),
        ("localhost.example.org", {}, Tls()),
        ("127.0.0.1.example.org", {}, Tls()),
        ("gpu-box?plaintext=1", {}, None),
        ("gpu-box", {"plaintext": True}, None),
        ("localhost", {}, None),
        ("[::1]:1", {}, None),
        ("unix:/a", {}, None),
        ("localhost?tls=1", {}, Tls()),
        (f"localhost?fingerprint={PIN.upper()}&token=t", {}, Tls(PIN)),
        ("localhost?ca=/a+b%20c", {}, Tls(ca="/a+b c")),
        ("localhost?ca=/a", {"ca": Path("~/b")}, Tls(ca=str(Path.home() / "b"))),
        ("localhost?cert=/a&key=/b", {}, Tls(cert="/a", key="/b")),
    ],
)
def test_which_addresses_get_tls(text, options, tls):
    assert addresses.parse(text, None, **options).tls == tls


@pytest.mark.parametrize(
    ("tail", "options", "message"),
    [
        (f"?fingerprint={PIN[:-1]}", {}, "has 63 characters"),
        (f"?fingerprint={PIN[:-1]}g", {}, "has other characters"),
        ("?fingerprint=&token=secret", {}, "has 0 characters"),
        ("?fingerprint", {}, "has 0 characters"),
        ("", {"fingerprint": ""}, "has 0 characters"),
        ("?fingerpr", {}, "unknown parameter"),
        (f"?fingreprint={PIN}", {}, "unknown parameter 'fingreprint'"),
        (f"?token=secret&amp;fingerprint={PIN}", {}, "unknown parameter"),
        ("?secret", {}, "unknown parameter"),
        (f"?token=secret?fingerprint={PIN}", {}, "needs a &"),
        (f"#fingerprint={PIN}", {}, "cannot read the address"),
        ("&tls=1&token=secret", {}, "cannot read the address"),
        (f"?fingerprint={PIN}&fingerprint={PIN}", {}, "twice"),
        ("?plaintext=0", {}, "write plaintext=1"),
        ("?tls=0", {}, "write tls=1"),
        ("", {"plaintext": "no"}, "True or False"),
        ("?plaintext=1", {"fingerprint": PIN}, "contradicts fingerprint"),
        ("?tls=1", {"plaintext": True}, "contradicts tls"),
        ("?key=/a", {}, "key needs cert"),
        ("?ca=", {}, "path of a PEM file"),
        ("", {"cert": "/a", "key": "-----BEGIN secret"}, "path of a PEM file"),
        ("", {"cert": "/a", "key": b"secret"}, "path of a file, not a bytes"),
        ("?ca=/no/such/file", {}, "cannot read '/no/such/file'"),
    ],
)
def test_a_doubtful_address_is_an_error(server, tail, options, message):
    with pytest.raises((ValueError, TypeError), match=message) as caught:
        tt.connect(server.address + tail, **options)
    assert "secret" not in str(caught.value)


def test_tls_options_are_not_ignored_where_there_is_no_tls(tmp_path):
    with pytest.raises(ValueError, match="need an address"):
        tt.connect(fingerprint=PIN)
    with pytest.raises(ValueError, match="Unix socket"):
        tt.connect(f"unix:{tmp_path}/socket?tls=1")


# An operator's certificate


def test_a_chain_is_checked_against_a_file_the_system_or_a_pin(operators, root, leaf, monkeypatch):
    assert operators.url == f"teletensor://{operators.address}?tls=1&token={operators.token}"
    assert_works(f"{operators.url}&ca={root.cert}")
    assert_works(operators.url, fingerprint=leaf.fingerprint)
    assert_refused("is not trusted.*ca=PATH", operators.url)
    monkeypatch.setenv("SSL_CERT_FILE", str(root.cert))
    assert_works(operators.url)


def test_a_pin_and_an_authority_must_both_hold(operators, root, leaf, tmp_path):
    assert_works(operators.url, fingerprint=leaf.fingerprint, ca=root.cert)
    assert_refused("does not match", operators.url, fingerprint=PIN, ca=root.cert)
    other = Issued(tmp_path, "other")
    assert_refused("not trusted", operators.url, fingerprint=leaf.fingerprint, ca=other.cert)


def test_a_renewal_needs_no_restart_and_no_new_url(root, tmp_path):
    old, new = (Issued(tmp_path, name, root, hosts=HERE) for name in ("old", "new"))
    with Server(*old.flags) as running, tt.connect(running.url, ca=root.cert):
        x = tt.ones(2)
        shutil.copy(new.cert, old.cert)  # for a while it does not match the key
        assert_works(running.url, fingerprint=old.fingerprint)
        shutil.copy(new.key, old.key)
        assert_works(running.url, fingerprint=new.fingerprint)
        assert_works(running.url, ca=root.cert)
        assert_matches(x, [1.0, 1.0])


def test_the_url_has_a_host_that_the_certificate_is_for(root, tmp_path):
    issued = Issued(tmp_path, "a", root, hosts=["*.example.org", "gpu.example.com"])
    tls = listener_for(*issued.flags).tls
    assert tls.host_for_url("gpu") == "gpu.example.com"
    assert tls.host_for_url("gpu.example.org") == "gpu.example.org"
    signed_by_itself = Issued(tmp_path, "b", hosts=["b"])
    tls = listener_for(*signed_by_itself.flags).tls
    assert tls.query == f"fingerprint={signed_by_itself.fingerprint}"


def test_one_file_from_windows_can_hold_the_key_and_the_chain(leaf, tmp_path):
    text = f"{leaf.key.read_text()}subject=CN = leaf\n{leaf.cert.read_text()}"
    both = tmp_path / "both.pem"
    both.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert pem.read_identity(both, both) == pem.read_identity(leaf.cert, leaf.key)
    assert listener_for("--tls-cert", both).secret_files == (both,)


def test_a_bundle_of_authorities_is_read_whole_or_refused(root, leaf, tmp_path):
    text, bundle = f"{leaf.cert.read_text()}# Racine \xe9\n{root.cert.read_text()}", tmp_path / "ca"
    bundle.write_text(text, encoding="utf-8-sig", newline="\r\n")
    expected = leaf.cert.read_bytes() + root.cert.read_bytes()
    assert pem.read_authorities(bundle).split() == expected.split()
    bundle.write_text(text[:-100], encoding="utf-8")
    with pytest.raises(ValueError, match="cannot read a certificate"):
        pem.read_authorities(bundle)


def test_bad_tls_flags(root, tmp_path):
    def issue(name, **options):
        return Issued(tmp_path, name, root, **{"hosts": HERE, **options})

    good, locked = issue("good"), issue("locked")
    locked.write_key(serialization.BestAvailableEncryption(b"password"))
    for flags, message in [
        (["--tls-cert", tmp_path / "none"], "cannot read .*none': No such file"),
        (["--tls-cert", good.cert, "--tls-key", tmp_path / "none"], "none': No such file"),
        (["--tls-cert", good.cert], "cannot read a private key"),
        (["--tls-cert", good.key, "--tls-key", good.cert], "cannot read a certificate"),
        (["--tls-cert", good.cert, "--tls-key", root.key], "does not match"),
        (["--tls-key", good.key], "needs --tls-cert"),
        (locked.flags, "is encrypted"),
        (issue("old", days=(-2, -1)).flags, "expired on"),
        (issue("early", days=(1, 2)).flags, "is not valid before"),
        (issue("odd", key=ec.generate_private_key(ec.SECP521R1())).flags, "cannot use"),
        (issue("127.0.0.1", hosts=[]).flags, "names no host"),
        ([*good.flags, "--tls-client-ca", good.key], "cannot read a certificate"),
        ([*good.flags, "--plaintext"], "contradicts --tls-cert"),
        (["--tls", "--listen", f"unix:{tmp_path}/socket"], "a Unix socket has no TLS"),
        (["--tls", "--state-dir", good.cert], "cannot keep a certificate"),
    ]:
        with pytest.raises(ValueError, match=message):
            listener_for(*flags)
    assert listener_for().secret_files == ()


def test_mutual_tls_comes_on_top_of_tokens(root, tmp_path):
    alice = Issued(tmp_path, "alice", root, hosts=[])
    stranger = Issued(tmp_path, "stranger", hosts=[])
    with Server("--tls-client-ca", str(root.cert)) as mutual:
        assert_works(f"{mutual.url}&cert={alice.cert}&key={alice.key}")
        assert_refused("needs a client certificate: give cert=", mutual.url)
        assert_refused("hung up on the client", mutual.url, cert=stranger.cert, key=stranger.key)
        with pytest.raises(PermissionError, match="refused the token"):
            tt.connect(mutual.url, token="wrong", cert=alice.cert, key=alice.key)
        with pytest.raises(ValueError, match="does not match"):
            tt.connect(mutual.url, cert=alice.cert, key=stranger.key)


# Proxies


@pytest.mark.skipif(not shutil.which("nginx"), reason="nginx is not installed")
def test_nginx_ends_tls_on_loopback(server, root, leaf, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (tmp_path / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid pid; error_log log; events {{}}
        http {{
            access_log off; {" ".join(f"{x}_temp_path {x};" for x in kinds)}
            server {{
                listen 127.0.0.1:{port} ssl http2;
                ssl_certificate {leaf.cert}; ssl_certificate_key {leaf.key};
                ssl_client_certificate {root.cert}; ssl_verify_client on;
                location / {{ grpc_pass grpc://{server.address}; }}
            }}
        }}""")
    alice = Issued(tmp_path, "alice", root, hosts=[])
    url = f"{local_url(server, port)}&cert={alice.cert}&key={alice.key}"
    with subprocess.Popen(["nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "log"]) as nginx:
        try:
            assert eventually((tmp_path / "pid").exists)
            assert_works(url, ca=root.cert)
            assert_works(url, fingerprint=leaf.fingerprint)
            with pytest.raises(ConnectionError, match="may need a client certificate"):
                tt.connect(local_url(server, port), ca=root.cert)
            assert_refused("speaks TLS", local_url(server, port))
        finally:
            nginx.terminate()


def test_a_pinned_connection_goes_through_an_http_proxy(own, monkeypatch):
    asked, carried = [], bytearray()

    class Proxy(http.server.BaseHTTPRequestHandler):
        def do_CONNECT(self):
            asked.append((self.path, self.headers["Proxy-Authorization"]))
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
            with (
                socket.create_connection(("127.0.0.1", own.port)) as far,
                contextlib.suppress(OSError),
            ):
                other = {far: self.connection, self.connection: far}
                while data := (end := select.select(other, [], [])[0][0]).recv(1 << 16):
                    carried.extend(data)
                    other[end].sendall(data)

    monkeypatch.setattr(addresses.Address, "is_local", False)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("grpc_proxy", f"http://alice:p%21ss@127.0.0.1:{proxy.server_port}")
        monkeypatch.setenv("no_grpc_proxy", "example.org")
        assert_works(local_url(own))
        proxy.shutdown()
    login = f"Basic {base64.b64encode(b'alice:p!ss').decode()}"
    assert asked == [(f"127.0.0.1:{own.port}", login)] * 2  # for the certificate, then for gRPC
    assert carried
    assert own.token.encode() not in carried


@pytest.mark.parametrize(
    ("host", "is_direct"),
    [
        ("gpu-box", False),
        ("localhost", True),
        ("gpu.example.org", True),
        ("notexample.org", False),
        ("192.0.2.7", True),
        ("198.51.100.7", False),
    ],
)
def test_which_hosts_go_through_the_proxy(monkeypatch, host, is_direct):
    monkeypatch.setenv("grpc_proxy", "http://127.0.0.1:1")
    monkeypatch.setenv("no_grpc_proxy", ".example.org, 192.0.2.0/24")
    assert (dialing.proxy_for(addresses.parse(host, None)) is None) == is_direct
