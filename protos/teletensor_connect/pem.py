"""Reads certificates and keys, and says what is wrong with them, which gRPC does not."""

import datetime
import hashlib
import ipaddress
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path

from cryptography import exceptions, x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes

from teletensor_protocol.errors import InvalidValueError

_CERTIFICATE_BLOCK = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]*(?:-----END CERTIFICATE-----)?")
_CURVES = ("secp256r1", "secp384r1")  # gRPC loads other keys, and then fails every handshake
# Besides ValueError, what `cryptography` raises for bytes that it cannot make sense of.
UNREADABLE = (
    ValueError,
    exceptions.UnsupportedAlgorithm,
    x509.InvalidVersion,
    x509.DuplicateExtension,
    x509.UnsupportedGeneralNameType,
)


@dataclass(frozen=True)
class Identity:
    """A certificate and its key. `chain` and `key` are PEM, as gRPC takes them."""

    certificate: x509.Certificate
    chain: bytes
    key: bytes = field(repr=False)


def read_identity(certificate_file: Path, key_file: Path) -> Identity:
    chain, key = _read_certificates(certificate_file), _read_key(key_file)
    try:
        is_pair = key.public_key() == chain[0].public_key()
    except UNREADABLE:
        is_pair = False
    if not is_pair:
        raise InvalidValueError(
            f"the key in {str(key_file)!r} does not match the first certificate in "
            f"{str(certificate_file)!r}"
        )
    if problem := date_problem_of(chain[0]):
        raise InvalidValueError(f"the certificate in {str(certificate_file)!r} {problem}")
    return Identity(chain[0], encode(*chain), encode_key(key))


def read_authorities(path: Path) -> bytes:
    """OpenSSL checks them: `cryptography` objects to old roots that systems' bundles still have."""
    bundle = b"".join(block + b"\n" for block in _CERTIFICATE_BLOCK.findall(_read(path)))
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=bundle.decode("ascii"))
    except (ValueError, ssl.SSLError):
        raise _no_certificate_in(path) from None
    return bundle


def encode(*certificates: x509.Certificate) -> bytes:
    return b"".join(x.public_bytes(serialization.Encoding.PEM) for x in certificates)


def encode_key(key: PrivateKeyTypes) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def fingerprint_of(certificate: x509.Certificate) -> str:
    return hashlib.sha256(certificate.public_bytes(serialization.Encoding.DER)).hexdigest()


def date_problem_of(certificate: x509.Certificate) -> str | None:
    """Why it is not valid at this time."""
    now = datetime.datetime.now(datetime.timezone.utc)
    if now > certificate.not_valid_after_utc:
        return f"expired on {certificate.not_valid_after_utc:%Y-%m-%d %H:%M} UTC"
    if now < certificate.not_valid_before_utc:
        return f"is not valid before {certificate.not_valid_before_utc:%Y-%m-%d %H:%M} UTC"
    return None


def names_in(certificate: x509.Certificate) -> list[str]:
    """The hosts that gRPC accepts it for. A name may start with `*.`."""
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        common = certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
        return [str(x.value).lower() for x in common[:1] if not _is_ip(str(x.value))]
    ips = names.get_values_for_type(x509.IPAddress)
    return [str(x).lower() for x in (*names.get_values_for_type(x509.DNSName), *ips)]


def covers(certificate: x509.Certificate, host: str) -> bool:
    host = host.lower()
    return not {host, f"*.{host.partition('.')[2]}"}.isdisjoint(names_in(certificate))


def _is_ip(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InvalidValueError(f"cannot read {str(path)!r}: {error.strerror}") from None


def _read_certificates(path: Path) -> list[x509.Certificate]:
    data = _read(path)
    try:
        return x509.load_pem_x509_certificates(data)
    except UNREADABLE:
        raise _no_certificate_in(path) from None


def _no_certificate_in(path: Path) -> InvalidValueError:
    return InvalidValueError(
        f"cannot read a certificate from {str(path)!r}: it must be PEM, in ASCII or UTF-8, "
        "from a line -----BEGIN CERTIFICATE----- to a line -----END CERTIFICATE-----"
    )


def _read_key(path: Path) -> PrivateKeyTypes:
    data = _read(path)
    try:
        key = serialization.load_pem_private_key(data, password=None)
    except TypeError:
        raise InvalidValueError(
            f"the key in {str(path)!r} is encrypted: write a plain copy that only you can read, "
            "with `openssl pkey -in KEY -out COPY`"
        ) from None
    except UNREADABLE:
        raise InvalidValueError(
            f"cannot read a private key from {str(path)!r}: it must be PEM, in ASCII or UTF-8, "
            "from a line such as -----BEGIN PRIVATE KEY----- to its END line"
        ) from None
    is_usual_curve = isinstance(key, ec.EllipticCurvePrivateKey) and key.curve.name in _CURVES
    if not (is_usual_curve or isinstance(key, rsa.RSAPrivateKey)):
        raise InvalidValueError(
            f"the key in {str(path)!r} is of a kind that gRPC cannot use: it takes RSA, and EC on "
            "P-256 or P-384"
        )
    return key
