"""A link's gRPC channel. A process's first few links to a server have one each, and the rest share.

Each channel has a thread that wakes five times a second, which adds up over a thousand.
"""

import functools
import math
import os
import threading
import time

from teletensor._transport.stream import reading_without_a_pool
from teletensor_connect.addresses import Address
from teletensor_connect.channels import ChannelFactory

_UNSHARED = 8
_MAX_LINKS = 50  # with their transfers, under a proxy's usual limit on a connection's calls
_FRESH_SECONDS = 5  # for which the others who found it silent leave a new channel alone


class Connection:
    def __init__(self, address: Address, pool: "_Pool") -> None:
        self.address, self.links, self.is_shared = address, 1, False
        self._pool, self._channels = pool, ChannelFactory(address)
        self._replaced_at = -math.inf
        with reading_without_a_pool():
            self.channel = self._channels.open()

    def replace(self) -> None:
        """Ends all calls on it."""
        with self._pool.lock:
            is_fresh = time.monotonic() - self._replaced_at < _FRESH_SECONDS
            if not self.links or (self.is_shared and is_fresh):
                return
            self._replaced_at = time.monotonic()
            silent, self.channel = self.channel, self._channels.open()
        silent.close()

    def leave(self) -> None:
        with self._pool.lock:
            self.links -= 1
            if self.links:
                return
            self._pool.connections.remove(self)
        self.channel.close()


class _Pool:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.connections: list[Connection] = []


@functools.cache
def _pool_of(process: int) -> _Pool:
    """A forked child must not use its parent's."""
    return _Pool()


def join(address: Address) -> Connection:
    pool = _pool_of(os.getpid())
    with pool.lock:
        alike = [x for x in pool.connections if x.address == address]
        for connection in alike:
            if connection.is_shared and connection.links < _MAX_LINKS:
                connection.links += 1
                return connection
    connection = Connection(address, pool)  # it may wait for a certificate
    with pool.lock:
        connection.is_shared = len(alike) >= _UNSHARED
        pool.connections.append(connection)
    return connection
