"""Stands in for a fresh machine or a container: this one's files, under a layer of its own."""

import signal
import subprocess
import tempfile
from pathlib import Path

import psutil

CHECKOUT = Path(__file__).parents[2]
_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def output(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


class Machine:
    def __init__(self, root, env, user=None):
        self.root, self.env, self.user = root, env, user

    @classmethod
    def fresh(cls, base):
        """`base` is a layer with /usr/local, where a Python image has its Python."""
        layers = Path(tempfile.mkdtemp(dir=base.parent))
        root, upper, work = (layers / name for name in ("root", "upper", "work"))
        for folder in (root, upper, work):
            folder.mkdir()
        options = f"lowerdir={base}:/,upperdir={upper},workdir={work}"
        output("mount", "-t", "overlay", "-o", options, "overlay", root)
        for folder in ("dev", "proc"):
            output("mount", "--rbind", f"/{folder}", root / folder)
        pip = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/usr/local/wheels"}
        return cls(root, {"PATH": _SYSTEM_PATH, **pip})

    def path(self, inside):
        return self.root / inside.lstrip("/")

    def command(self, words):
        """A user other than root has no capabilities, and can gain none."""
        prefix = ["chroot", self.root]
        if self.user:
            owner, _, group = self.user.partition(":")
            prefix += ["setpriv", "--reuid", owner, "--regid", group or owner, "--clear-groups"]
            prefix += ["--no-new-privs", "--bounding-set=-all"]
        return [*prefix, *words]

    def run(self, *words):
        return output(*self.command(words), env=self.env)

    def shell(self, line, folder="/"):
        return self.run("sh", "-ec", f"cd {folder}; {line}")

    def mount_empty(self, inside, options):
        output("mount", "-t", "tmpfs", "-o", options, "tmpfs", self.path(inside))

    def read_only_view(self):
        root = Path(tempfile.mkdtemp(dir=self.root.parent))
        output("mount", "--rbind", self.root, root)
        output("mount", "-o", "remount,bind,ro", root)
        return Machine(root, dict(self.env), self.user)


class Service:
    """A server's process, with its output in a log."""

    def __init__(self, command, env, log, umask=0o022):
        self._log = log
        with log.open("w") as file:
            self._process = psutil.Popen(command, env=env, stdout=file, stderr=file, umask=umask)

    @property
    def log(self):
        return self._log.read_text()

    def is_running(self):
        return self._process.poll() is None

    def stop(self):
        """Signals the program under the launcher, and returns the exit status."""
        [program] = self._process.children()
        program.send_signal(signal.SIGTERM)
        return self._process.wait(30)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self.is_running():
            for process in (*self._process.children(), self._process):
                process.kill()
            self._process.wait()
