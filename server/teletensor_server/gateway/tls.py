"""A server's side of TLS: what it shows, whom it admits, and what its URL says about that."""

import contextlib
import logging
from pathlib import Path

import grpc

from teletensor_connect import pem
from teletensor_protocol.errors import InvalidValueError

_log = logging.getLogger(__name__)


class ServerTls:
    """It follows its files, so that a renewal needs no restart."""

    def __init__(self, certificate_file: Path, key_file: Path, client_ca_file: Path | None) -> None:
        self.key_file = key_file
        self._certificate_file, self._client_ca_file = certificate_file, client_ca_file
        self._seen = self._versions()
        self._load()

    @property
    def query(self) -> str:
        """Where an authority vouches for the certificate, the URL outlives a renewal."""
        if self._is_self_signed:
            return f"fingerprint={pem.fingerprint_of(self._certificate)}"
        return "tls=1"

    def host_for_url(self, host: str) -> str:
        """`host`, unless clients would find that the certificate is for another."""
        if self._is_self_signed or pem.covers(self._certificate, host):
            return host
        return next((x for x in pem.names_in(self._certificate) if "*" not in x), host)

    def credentials(self) -> grpc.ServerCredentials:
        return grpc.dynamic_ssl_server_credentials(
            self._configuration,
            self._renewal,  # type: ignore[arg-type]  # the stubs leave out the documented None
            require_client_authentication=self._client_ca_file is not None,
        )

    @property
    def _is_self_signed(self) -> bool:
        return self._certificate.issuer == self._certificate.subject

    def _load(self) -> None:
        identity = pem.read_identity(self._certificate_file, self.key_file)
        if not pem.names_in(identity.certificate):
            raise InvalidValueError(
                f"the certificate in {str(self._certificate_file)!r} names no host, and gRPC "
                "needs one: give it a subjectAltName"
            )
        clients = pem.read_authorities(self._client_ca_file) if self._client_ca_file else None
        self._certificate = identity.certificate
        self._configuration = grpc.ssl_server_certificate_configuration(
            [(identity.key, identity.chain)], clients
        )

    def _versions(self) -> list[tuple[int, int, int]]:
        versions = []
        for path in filter(None, (self._certificate_file, self.key_file, self._client_ca_file)):
            with contextlib.suppress(OSError):
                status = path.stat()
                versions.append((status.st_ino, status.st_size, status.st_ctime_ns))
        return versions

    def _renewal(self) -> grpc.ServerCertificateConfiguration | None:
        """gRPC calls this before each handshake. None keeps what it has."""
        seen, self._seen = self._seen, self._versions()
        if seen == self._seen:
            return None
        try:
            self._load()
        except pem.UNREADABLE as error:
            _log.warning("the TLS files have changed, but the old ones stay in use: %s", error)
            return None
        _log.info("the TLS files have changed, and new connections use them (%s)", self.query)
        return self._configuration
