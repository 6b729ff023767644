"""A network that fails on request."""

import contextlib
import socket
import struct
import threading
import time


class Relay:
    """Forwards loopback TCP to a port, and resets or silences its connections on request."""

    def __init__(self, port, idle_limit=None):
        self._target = port
        self._idle_limit = idle_limit  # in each direction, as a proxy has
        self._ends = []
        self._silent = set()
        self.is_down = False
        self.connections = 0
        self.silence_after_bytes = None
        self.bytes_per_second = None
        self.cut_after_bytes = None
        self.pause_before_cut = 0  # or a window of what has arrived may be unread, and lost
        self.carried = 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                if self.is_down:
                    near.close()
                    continue
                far = socket.create_connection(("127.0.0.1", self._target))
                self.connections += 1
                for route in ((near, far), (far, near)):
                    route[0].settimeout(self._idle_limit)
                    route[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=route, daemon=True).start()
                    self._ends.append(route[0])

    def _carry(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if source in self._silent:
                    continue
                self.carried += len(data)
                if self.silence_after_bytes is not None and self.carried > self.silence_after_bytes:
                    self.silence_after_bytes = None
                    self.silence()
                if self.bytes_per_second:
                    time.sleep(len(data) / self.bytes_per_second)
                if self.cut_after_bytes is not None and self.carried > self.cut_after_bytes:
                    self.cut_after_bytes = None
                    time.sleep(self.pause_before_cut)
                    self.cut()
                sink.sendall(data)
        if source not in self._silent:
            self._reset(source, sink)
            source.close()

    def silence(self):
        """Nothing arrives on the present connections, and nothing closes them."""
        self._silent.update(self._ends)

    def cut(self):
        while self._ends:
            self._reset(self._ends.pop())

    def _reset(self, *ends):
        for end in ends:
            with contextlib.suppress(OSError):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                end.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()
