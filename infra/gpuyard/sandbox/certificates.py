"""One throwaway authority, and one certificate for every server in a sandbox."""

import datetime
import ipaddress
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

DOMAIN = "gke.sandbox.invalid"
"""Never resolves: only the sandbox's gateway knows these names."""


class Certificates(NamedTuple):
    authority: Path
    certificate: Path
    key: Path


def write_certificates(folder: Path, addresses: tuple[str, ...] = ()) -> Certificates:
    now = datetime.datetime.now(datetime.UTC)
    root_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    root, server = (x509.Name.from_rfc4514_string(f"CN={name}") for name in ("gpuyard sandbox", "server"))

    def issue(
        name: x509.Name, owner: ec.EllipticCurvePrivateKey, *extensions: tuple[x509.ExtensionType, bool]
    ) -> bytes:
        validity = (now - datetime.timedelta(days=1), now + datetime.timedelta(days=365))
        builder = x509.CertificateBuilder(root, name, owner.public_key(), x509.random_serial_number(), *validity)
        builder = builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(owner.public_key()), False)
        builder = builder.add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(root_key.public_key()), False
        )
        for extension, critical in extensions:
            builder = builder.add_extension(extension, critical)
        return builder.sign(root_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

    names = [
        x509.DNSName(f"*.{DOMAIN}"),
        *(x509.IPAddress(ipaddress.ip_address(ip)) for ip in ("127.0.0.1", *addresses)),
    ]
    signs_certificates = x509.KeyUsage(True, False, False, False, False, True, False, False, False)
    files = Certificates(folder / "ca.crt", folder / "server.crt", folder / "server.key")
    files.authority.write_bytes(
        issue(root, root_key, (x509.BasicConstraints(True, None), True), (signs_certificates, True))
    )
    files.certificate.write_bytes(issue(server, key, (x509.SubjectAlternativeName(names), False)))
    plain = (serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
    files.key.write_bytes(key.private_bytes(*plain))
    return files
