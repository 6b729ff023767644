"""No part of an address can become an option of ssh's, or reach a shell."""

import pytest

import teletensor as tt
from support.command import teletensor
from support.ssh import write_script
from teletensor_connect.ssh import destination


@pytest.mark.parametrize(
    ("address", "arguments"),
    [
        ("ssh://Gpu_box-1.lab", "-- Gpu_box-1.lab"),
        (" SSH://ann@box:2222/\n", "-l ann -p 2222 -- box"),
        ("ssh://ann%40corp.example@box", "-l ann@corp.example -- box"),
        ("ssh://ann@corp.example@10.0.0.1", "-l ann@corp.example -- 10.0.0.1"),
        ("ssh://[::1]:22", "-p 22 -- ::1"),
        ("ssh://ann@[fe80::1%25eth0]", "-l ann -- fe80::1%eth0"),
    ],
)
def test_an_address_becomes_arguments(address, arguments):
    parsed = destination.parse(address)
    assert parsed.arguments == arguments.split()
    assert destination.parse(str(parsed)) == parsed


@pytest.fixture
def _no_ssh_runs(tmp_path, monkeypatch):
    write_script(tmp_path / "ssh", f": > {tmp_path}/ran")
    monkeypatch.setenv("PATH", str(tmp_path))
    yield
    assert not (tmp_path / "ran").exists()


@pytest.mark.usefixtures("_no_ssh_runs")
@pytest.mark.parametrize(
    ("location", "problem"),
    [
        ("", "host is empty"),
        ("@box", "user is empty"),
        ("-oProxyCommand=sesame", "host starts with '-'"),
        ("%2Dsesame", "host starts with '-'"),
        ("ann@-sesame", "host starts with '-'"),
        ("-sesame@box", "user starts with '-'"),
        *((f"box{x}sesame", "host may hold only") for x in [*" ;$`|&'\"\\\n\0é", "%20", "%25h"]),
        *((f"ann{x}sesame@box", "user may hold only") for x in [*" ;$`(\\\n", "%3A", "%0A"]),
        ("[sesame]", "no IPv6 address"),
        ("[fe80::1%25$(sesame)]", "zone may hold only"),
        ("::1", "goes in brackets"),
        *((f"box:{port}", "port must be") for port in ["", "0", "65536", "-1", "sesame", "%C2%B2"]),
        *((f"ann:{x}@box", "password") for x in ["sesame", "sesame/?#", "@sesame", ""]),
        ("box/sesame", "no path"),
        ("box?token=sesame", "no parameters"),
        ("box#sesame", "no parameters"),
    ],
)
def test_a_bad_address_is_refused_and_not_repeated(location, problem):
    with pytest.raises(ValueError, match=problem) as caught:
        tt.connect(f"ssh://{location}")
    assert "sesame" not in str(caught.value)


@pytest.mark.usefixtures("_no_ssh_runs")
@pytest.mark.parametrize("name", ["token", "fingerprint", "tls", "ca", "cert", "key", "plaintext"])
def test_it_takes_no_token_or_tls(name):
    with pytest.raises(ValueError, match=f"takes no {name}"):
        tt.connect("ssh://box", **{name: True if name in ("tls", "plaintext") else "sesame"})


@pytest.mark.usefixtures("_no_ssh_runs")
@pytest.mark.parametrize("words", [["status"], ["stop"], []])
def test_commands_do_not_repeat_a_password(words):
    assert "sesame" not in teletensor(*words, "ssh://ann:sesame@box").complaint()


def test_other_servers_are_not_for_stop():
    assert "SIGTERM" in teletensor("stop", "127.0.0.1:1").complaint()
