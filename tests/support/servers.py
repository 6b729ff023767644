"""Real servers, each in a process of its own."""

import contextlib
import os
import subprocess
import tempfile
import urllib.parse
from pathlib import Path

import grpc
import psutil

import teletensor as tt
from support.modes import BACKEND, COMMAND
from teletensor_protocol.v1 import service_pb2, service_pb2_grpc
from teletensor_server.gateway.token_file import TokenFile


def within(limit):
    """The flags of a server that refuses what does not fit, where it would use chunks."""
    return "--memory-limit", str(limit), "--spill-limit", "0"


class Server:
    """It has a state folder of its own, unless `env` gives XDG_STATE_HOME."""

    def __init__(
        self, *flags, listen="127.0.0.1:0", env=None, stderr=subprocess.DEVNULL, command=COMMAND
    ):
        self._state = tempfile.TemporaryDirectory(prefix="state-", ignore_cleanup_errors=True)
        self.state = Path(self._state.name)
        self.process = subprocess.Popen(
            [command, "serve", "--listen", listen, "--backend", BACKEND, *flags],
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
            env={**os.environ, "XDG_STATE_HOME": self._state.name, **(env or {})},
        )
        self.url = self.process.stdout.readline().strip()
        parts = urllib.parse.urlsplit(self.url)
        self.address, self.port = parts.netloc, parts.port
        self.token = urllib.parse.parse_qs(parts.query).get("token", [""])[0]
        self.metadata = [("authorization", f"Bearer {self.token}")]

    def open_channel(self, *options):
        return grpc.insecure_channel(self.address, [("grpc.enable_http_proxy", 0), *options])

    def ask(self, method, request):
        with self.open_channel() as channel:
            stub = service_pb2_grpc.TeletensorStub(channel)
            return getattr(stub, method)(request, 60, self.metadata)

    def processes(self):
        """The gateway, and all that it has started."""
        gateway = psutil.Process(self.process.pid)
        return [gateway, *gateway.children(recursive=True)]

    def total(self, measure):
        """Over its processes."""
        total = 0
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
                total += measure(process)
        return total

    def worker(self, user="default"):
        return psutil.Process(self.status_of(user).pid or -1)

    def status_of(self, user="default"):
        return next(x for x in self.status().users if x.name == user)

    def status(self):
        return self.ask("GetStatus", service_pb2.Empty())

    def set_limit(self, resource, soft):
        """For all of its processes, and so for the workers that are to come."""
        self.total(lambda x: x.rlimit(resource, (soft, x.rlimit(resource)[1])) or 0)

    @contextlib.contextmanager
    def limiting(self, resource, soft):
        usual, _ = psutil.Process(self.process.pid).rlimit(resource)
        self.set_limit(resource, soft)
        try:
            yield
        finally:
            self.set_limit(resource, usual)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()
        self.process.stdout.close()
        self._state.cleanup()


class Team(Server):
    """A server with a token for each user. The one called "root" is an administrator."""

    def __init__(self, folder, *flags, users=("alice", "bob", "root"), **options):
        self.file = TokenFile(folder / "tokens.json")
        self.tokens = {user: self.file.add(user, is_admin=user == "root") for user in users}
        super().__init__("--token-file", str(self.file.path), *flags, **options)
        self.channel = self.open_channel(("grpc.max_receive_message_length", -1))
        self.stub = service_pb2_grpc.TeletensorStub(self.channel)

    def connect(self, user, name=None):
        return tt.connect(self.url, token=self.tokens[user], name=name, new=True)

    def metadata_of(self, user):
        return [("authorization", f"Bearer {self.tokens[user]}")]

    def call(self, user, method, request):
        return getattr(self.stub, method)(request, 60, self.metadata_of(user))

    def status(self):
        return self.call("root", "GetStatus", service_pb2.Empty())

    def __exit__(self, *exception):
        self.channel.close()
        super().__exit__(*exception)
