"""A real sshd on loopback, with a home folder, keys and settings that are all in one folder."""

import contextlib
import getpass
import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import textwrap

import psutil

from support.modes import BACKEND, COMMAND
from support.waiting import eventually

SSH = shutil.which("ssh")
SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
PASSPHRASE = "open sesame"
TOOLS = ("cat", "env", "rm", "sed", "sleep")  # all that is on the other end's PATH, at first


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Box:
    """The other machine. `ssh://box` reaches it for a client that has `bin` first on its PATH."""

    def __init__(self, folder):
        self.folder, self.bin, self.home = folder, folder / "bin", folder / "home [1]"
        self.tools = folder / "tools"
        self.user = getpass.getuser()
        self._sshd = None
        for each in (self.home, self.tools):
            each.mkdir()
        for name in TOOLS:
            (self.tools / name).symlink_to(shutil.which(name))
        for name, passphrase in [("host_key", ""), ("key", ""), ("locked_key", PASSPHRASE)]:
            command = ["ssh-keygen", "-q", "-t", "ed25519", "-a", "1", "-N", passphrase]
            subprocess.run([*command, "-f", folder / name], check=True)
        public = {x.stem: x.read_text() for x in folder.glob("*.pub")}
        (folder / "authorized_keys").write_text(public["key"] + public["locked_key"])
        (folder / "known_hosts").write_text(f"box {public['host_key']}")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        write_script(self.bin / "ssh", f'exec {SSH} -F {folder}/ssh_config "$@"')
        self._write_sshd_config()
        self.reset()

    def _write_sshd_config(self):
        folder = self.folder
        settings = f"""
            ListenAddress 127.0.0.1:{self.port}
            HostKey {folder}/host_key
            AuthorizedKeysFile {folder}/authorized_keys
            PidFile none
            StrictModes no
            UsePAM no
            PasswordAuthentication no
            KbdInteractiveAuthentication no
            PermitUserRC no
            AllowStreamLocalForwarding no
            PermitOpen 127.0.0.1:{self.port}
            SetEnv "HOME={self.home}"
            ForceCommand /bin/sh {folder}/enter
        """
        (folder / "sshd_config").write_text(textwrap.dedent(settings))

    def reset(self):
        self.configure()
        self.on_login()
        self.install(self.tools / "teletensor")

    def configure(self, *lines, key="key"):
        """The user's ~/.ssh/config, in which the first value of each option wins."""
        defaults = f"""
            Host *
            HostName 127.0.0.1
            Port {self.port}
            HostKeyAlias box
            IdentityFile {self.folder / key}
            IdentitiesOnly yes
            IdentityAgent none
            UserKnownHostsFile {self.folder}/known_hosts
            GlobalKnownHostsFile /dev/null
            UpdateHostKeys no
            KexAlgorithms curve25519-sha256
        """
        (self.folder / "ssh_config").write_text("\n".join([*lines, textwrap.dedent(defaults)]))

    def on_login(self, *lines, shell="/bin/sh"):
        """What runs before the command. The account's real shell cannot be changed by a test."""
        script = [
            f"export PATH={self.tools} SHELL={shell} TELETENSOR_BACKEND={BACKEND}",
            "export OPENBLAS_NUM_THREADS=1",
            *lines,
            'exec "$SHELL" -c "$SSH_ORIGINAL_COMMAND"',
        ]
        write_script(self.folder / "enter", "\n".join(script))
        (self.home / ".profile").write_text(f"PATH={self.tools}\n")

    def install(self, path, command=COMMAND):
        modules = shlex.quote(os.environ.get("PYTHONPATH", ""))
        write_script(path, f'PYTHONPATH={modules} exec {command} "$@"')

    def start(self):
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)  # as its service would
        log = self.folder / "sshd.log"
        log.write_text("")
        command = [SSHD, "-D", "-f", self.folder / "sshd_config", "-E", log]
        self._sshd = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        eventually(lambda: "listening" in log.read_text() or self._sshd.poll() is not None)
        assert self._sshd.poll() is None, log.read_text()

    def stop(self):
        """Sessions go on."""
        self._sshd.kill()
        self._sshd.wait()

    @contextlib.contextmanager
    def refusing(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    def cards(self):
        """The files in which personal servers have left their process id, socket and token."""
        return list(self.folder.rglob("server.json"))

    def card(self):
        [path] = self.cards()
        return json.loads(path.read_text())

    def servers(self):
        return [x for x in self._processes("--personal") if self.is_at_home(x)]

    def is_at_home(self, process):
        with contextlib.suppress(psutil.Error):
            return process.environ().get("HOME") == str(self.home)
        return False

    def clients(self):
        """The ssh processes that use this box's configuration."""
        return self._processes(f"{self.folder}/ssh_config")

    def _processes(self, argument):
        return [
            x for x in psutil.process_iter(["cmdline"]) if argument in (x.info["cmdline"] or ())
        ]

    def cut(self):
        for process in self.clients():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    def end_servers(self, how=signal.SIGTERM):
        servers = self.servers()
        for server in servers:
            server.send_signal(how)
        assert eventually(lambda: not any(map(is_running, servers)))
