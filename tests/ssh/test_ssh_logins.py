"""Getting there: the user's ssh configuration, their shell, and finding teletensor."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys

import pytest

import teletensor as tt
from support import eventually
from support.ssh import PASSPHRASE, write_script
from teletensor_connect.ssh import destination
from teletensor_connect.ssh.login import Login


def check_connects(address="ssh://box"):
    with tt.connect(address, new=True):
        assert float(tt.arange(4).sum()) == 6


def refusal(kind=ConnectionError):
    with pytest.raises(kind) as caught:
        tt.connect("ssh://box", new=True)
    assert isinstance(caught.value, tt.Error) and "ssh://box" in str(caught.value)
    return str(caught.value)


def test_the_addresss_user_and_port_win_over_the_configuration(box):
    box.configure("User nobody-at-all", "Port 1")
    check_connects(f"ssh://{box.user}@127.0.0.1:{box.port}")


def test_settings_for_interactive_sessions_do_no_harm(box):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        box.configure(
            *("RequestTTY force", "RemoteCommand tmux attach", "ExitOnForwardFailure yes"),
            f"LocalForward 127.0.0.1:{busy.getsockname()[1]} 127.0.0.1:{box.port}",
            *("PermitLocalCommand yes", "LocalCommand printf hello"),
            *("ControlMaster auto", "ControlPersist yes", "ControlPath ./master"),
        )
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(box.folder)  # a socket's path must be short
            check_connects()
    assert not box.clients() and not (box.folder / "master").exists()


@pytest.mark.large
def test_a_master_that_is_there_is_used_and_left(box, monkeypatch):
    monkeypatch.chdir(box.folder)
    box.configure("ControlPath ./master")
    with subprocess.Popen(["ssh", "-M", "-N", "box"]) as master:
        try:
            assert eventually((box.folder / "master").exists)
            with box.refusing(), tt.connect("ssh://box", new=True):
                x = tt.arange(4)
                assert float(x.sum()) == 6
                [shared] = [each for each in box.clients() if each.pid != master.pid]
                shared.kill()
                assert float(x.max()) == 3
            assert master.poll() is None
        finally:
            master.terminate()


def test_a_jump_host_is_used_and_ends_with_the_tunnel(box):
    box.configure("Host box", "ProxyJump gate")
    with tt.connect("ssh://box", new=True):
        assert float(tt.arange(4).sum()) == 6
        assert len(box.clients()) == 2
    assert eventually(lambda: not box.clients())


def test_sshs_complaints_are_in_the_error(box):
    box.configure("LogLevel QUIET")
    with box.refusing():
        assert "Connection refused" in refusal()
    box.configure("HostKeyAlias stranger")
    assert "Host key verification failed. It cannot ask" in refusal()
    box.configure(key="locked_key")
    assert "Permission denied (publickey). It cannot ask" in refusal(PermissionError)
    box.reset()
    box.on_login(r"printf 'over \033[2Jquota' >&2; exit 1")
    assert r"over \x1b[2Jquota" in refusal()
    assert not box.clients()


def test_a_host_that_never_answers_is_given_up_on(box):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        login = Login(destination.parse(f"ssh://box:{mute.getsockname()[1]}"))
        with contextlib.closing(login), pytest.raises(ConnectionError, match="did not answer"):
            login.ask("join", seconds=0.2)
    assert not box.clients()


def test_ssh_has_to_be_installed(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "not on PATH" in refusal()


def test_the_users_own_askpass_is_asked(box, tmp_path, monkeypatch):
    box.configure(key="locked_key")
    write_script(tmp_path / "askpass", f"echo {PASSPHRASE}")
    monkeypatch.setenv("SSH_ASKPASS", str(tmp_path / "askpass"))
    monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "force")
    check_connects()


@pytest.mark.parametrize("name", ["bash", "zsh", "tcsh", "fish"])
def test_any_shell_will_do_and_its_login_path_is_searched(box, tmp_path, name):
    shell = shutil.which(name) or pytest.skip(f"{name} is not installed")
    (box.tools / "teletensor").unlink()
    box.install(tmp_path / "teletensor")
    box.on_login(r"printf 'Welcome\n\377 teletensor-ssh'; echo grumble >&2", shell=shell)
    profile, line = {
        "bash": (".profile", "PATH={}:{}"),
        "zsh": (".zprofile", "PATH={}:{}"),
        "tcsh": (".login", "setenv PATH {}:{}"),
        "fish": (".config/fish/config.fish", "status is-login; and set PATH {} {}"),
    }[name]
    write_script(box.home / profile, f"echo -n hello\n{line.format(tmp_path, box.tools)}")
    check_connects()


def test_it_is_found_in_local_bin_behind_one_that_is_broken(box):
    write_script(box.tools / "teletensor", "echo 'ImportError: grpc' >&2; exit 1")
    assert "The search printed: ImportError: grpc" in refusal()
    box.install(link := box.home / ".local/bin/teletensor")
    try:
        check_connects()
    finally:
        link.unlink()


def test_it_is_found_as_a_module(box):
    (box.tools / "teletensor").unlink()
    box.install(python := box.tools / "python3", sys.executable)
    (trap := box.home / "argparse.py").write_text("raise SystemExit(1)")
    try:
        check_connects()
    finally:
        os.unlink(python)
        trap.unlink()


def test_the_error_says_how_to_install_it(box):
    (box.tools / "teletensor").unlink()
    problem = refusal()
    assert "not installed" in problem and "pip install" in problem and "~/.local/bin" in problem
    write_script(box.tools / "teletensor", "echo 'No module named numpy' >&2; exit 1")
    assert "No module named numpy" in refusal()
