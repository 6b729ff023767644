"""The certificate that a server makes for itself, and keeps so that its URL stays good."""

import contextlib
import datetime
import errno
import logging
import shutil
import tempfile
from pathlib import Path

from cryptography import exceptions, x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID

from teletensor_connect import pem
from teletensor_server.storage.files.syncing import sync

_log = logging.getLogger(__name__)
_CERTIFICATE, _KEY = "certificate.pem", "key.pem"
_NAME = "teletensor"  # clients go by the fingerprint, so it names no real host
_START = datetime.datetime(1970, 1, 1)
_END = datetime.datetime(9999, 12, 31, 23, 59, 59)  # RFC 5280's way to say "never"


class OwnCertificateError(ValueError):
    pass


def files_in(home: Path) -> tuple[Path, Path]:
    """The certificate and its key, which are made if there are none."""
    folder = home / "tls"
    try:
        if not (folder.exists() and any(folder.iterdir())):
            _create(folder)
    except OSError as error:
        raise OwnCertificateError(
            f"cannot keep a certificate in {str(folder)!r}: {error.strerror}. Give a --state-dir "
            "that can be written, or your own --tls-cert"
        ) from None
    files = folder / _CERTIFICATE, folder / _KEY
    try:
        _check(*files)
    except ValueError as error:
        raise OwnCertificateError(
            f"the server's certificate is damaged or out of reach: {error}. Restore "
            f"{str(folder)!r}, or move it away to get a new one, which changes the URL"
        ) from None
    return files


def _check(certificate_file: Path, key_file: Path) -> None:
    certificate = pem.read_identity(certificate_file, key_file).certificate
    with contextlib.suppress(*pem.UNREADABLE, TypeError, exceptions.InvalidSignature):
        certificate.verify_directly_issued_by(certificate)
        # That overlooks the byte before the signature, which would still change the fingerprint.
        if certificate.public_bytes(Encoding.DER).endswith(b"\0" + certificate.signature):
            return
    raise ValueError(f"the signature in {str(certificate_file)!r} is wrong")


def _create(folder: Path) -> None:
    """The folder appears whole, in one rename. Of two servers, the second uses the first's."""
    key = ec.generate_private_key(ec.SECP256R1())
    folder.parent.mkdir(0o700, parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=".tls-", dir=folder.parent))
    try:
        for name, data in ((_KEY, pem.encode_key(key)), (_CERTIFICATE, pem.encode(_sign(key)))):
            (draft / name).touch(0o600)
            (draft / name).write_bytes(data)
            sync(draft / name)
        sync(draft)
        draft.rename(folder)
        _log.info("made a certificate in %r", str(folder))
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    sync(folder.parent)
    sync(folder.absolute().parent.parent)


def _sign(key: ec.EllipticCurvePrivateKey) -> x509.Certificate:
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, _NAME)])
    return (
        x509.CertificateBuilder(
            name, name, key.public_key(), x509.random_serial_number(), _START, _END
        )
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(_NAME)]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
