"""Authorities and certificates, such as an operator has."""

import datetime
import ipaddress

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


class Issued:
    """Writes NAME.pem, with its chain, and NAME.key. Without `hosts` it is an authority."""

    def __init__(self, folder, name, issuer=None, *, hosts=None, key=None, days=(-1, 1)):
        self.private = key or ec.generate_private_key(ec.SECP256R1())
        self.name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        now, signer = datetime.datetime.now(datetime.timezone.utc), issuer or self
        builder = x509.CertificateBuilder(
            signer.name,
            self.name,
            self.private.public_key(),
            x509.random_serial_number(),
            *(now + datetime.timedelta(n) for n in days),
        ).add_extension(x509.BasicConstraints(hosts is None, None), critical=True)
        if hosts:
            names = [
                x509.IPAddress(ipaddress.ip_address(x)) if x[-1].isdigit() else x509.DNSName(x)
                for x in hosts
            ]
            builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
        certificate = builder.sign(signer.private, hashes.SHA256())
        self.fingerprint = certificate.fingerprint(hashes.SHA256()).hex()
        self.is_root = issuer is None
        above = b"" if signer.is_root else signer.cert.read_bytes()
        self.cert, self.key = folder / f"{name}.pem", folder / f"{name}.key"
        self.cert.write_bytes(certificate.public_bytes(PEM) + above)
        self.write_key(serialization.NoEncryption())
        self.flags = ["--tls-cert", str(self.cert), "--tls-key", str(self.key)]

    def write_key(self, encryption):
        self.key.write_bytes(
            self.private.private_bytes(PEM, serialization.PrivateFormat.PKCS8, encryption)
        )
