"""Opens gRPC channels to a server."""

import functools
from typing import TYPE_CHECKING

import grpc

from teletensor_connect import dialing, flow_control
from teletensor_connect.addresses import Address

if TYPE_CHECKING:
    from teletensor_connect.trust import Credentials


class ChannelFactory:
    """Only the first channel reads files, fetches a pinned certificate, or raises an `Error`."""

    def __init__(self, address: Address) -> None:
        self._address = address

    def open(self) -> grpc.Channel:
        address, credentials = self._address, self._credentials
        options: dict[str, int | str] = {
            **flow_control.OPTIONS,
            "grpc.max_receive_message_length": -1,
            "grpc.use_local_subchannel_pool": 1,  # contexts share no connection, and no back-off
            "grpc.initial_reconnect_backoff_ms": 100,
            "grpc.max_reconnect_backoff_ms": 1000,
            "grpc.enable_retries": 0,  # batches are replayed here, and gRPC need keep no copies
            "grpc.enable_channelz": 0,
            "grpc.enable_http_proxy": int(dialing.proxy_for(address) is not None),
        }
        target = address.location if address.port is None else f"dns:///{address.location}"
        if credentials is None:
            return grpc.insecure_channel(target, list(options.items()))
        if credentials.server_name:
            options["grpc.ssl_target_name_override"] = credentials.server_name
        return grpc.secure_channel(target, credentials.for_grpc, list(options.items()))

    @functools.cached_property
    def _credentials(self) -> "Credentials | None":
        if self._address.tls is None:
            return None
        from teletensor_connect import trust  # slow to import

        return trust.credentials(self._address, self._address.tls)
