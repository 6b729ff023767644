"""The private server that `tt.connect()` starts when it is given no address."""

import os
import subprocess
import sys
from typing import TYPE_CHECKING

from teletensor_protocol.errors import UnavailableError

if TYPE_CHECKING:
    from teletensor_connect.addresses import Address

_STOP_SECONDS = 2


class EmbeddedServer:
    """It stops when its standard input closes, which happens even if this process is killed."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-m", "teletensor_server", "serve", "--embedded"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # A `random.py` in the working folder must not become the server's.
            env={**os.environ, "PYTHONSAFEPATH": "1"},
            start_new_session=True,  # Ctrl-C in a terminal is for the user's code
        )

    def wait_for_address(self) -> "Address":
        from teletensor_connect import addresses

        assert self._process.stdout
        with self._process.stdout as output:
            url = next((line for line in output if line.startswith(b"unix:")), None)
        if url is None:
            raise UnavailableError(
                f"the embedded server exited with status {self._process.wait()} as it "
                "started; its standard error says why"
            )
        return addresses.parse(url.decode(), None)

    def exit_status(self, wait: float) -> int | None:
        try:
            return self._process.wait(wait)
        except subprocess.TimeoutExpired:
            return None

    def let_go(self) -> None:
        """In a forked child this only drops its copy of the pipe."""
        assert self._process.stdin
        self._process.stdin.close()

    def stop(self) -> None:
        self.let_go()
        assert self._process.stdout
        self._process.stdout.close()
        if self.exit_status(_STOP_SECONDS) is None:
            self._process.kill()
            self._process.wait()
