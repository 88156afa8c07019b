"""A throwaway certificate authority, for servers on loopback."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class Authority:
    """A root, or with a `parent` an intermediate. A `plain` one has no key usage, as from `openssl req -x509`."""

    def __init__(
        self, name: str = "sandbox CA", parent: "Authority | None" = None, plain: bool = False
    ) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name.from_rfc4514_string(f"CN={name}")
        signs = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        extensions: list[tuple[x509.ExtensionType, bool]] = [(x509.BasicConstraints(True, None), True)]
        extensions += [] if plain else [(signs, True)]
        self.pem = (parent or self)._sign(self._name, self._key, timedelta(days=365), extensions)

    def issue(self, *hosts: str, lasting: timedelta = timedelta(days=30)) -> dict[str, str]:
        """`tls.crt` and `tls.key`. With a negative `lasting`, it has expired."""
        key = ec.generate_private_key(ec.SECP256R1())
        names = x509.SubjectAlternativeName([_name(host) for host in hosts])
        certificate = self._sign(x509.Name.from_rfc4514_string("CN=server"), key, lasting, [(names, False)])
        unencrypted = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        return {"tls.crt": certificate, "tls.key": unencrypted.decode()}

    def _sign(
        self,
        subject: x509.Name,
        key: ec.EllipticCurvePrivateKey,
        lasting: timedelta,
        extensions: Sequence[tuple[x509.ExtensionType, bool]],
    ) -> str:
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            self._name,
            subject,
            key.public_key(),
            x509.random_serial_number(),
            now - timedelta(days=7),
            now + lasting,
        )
        for extension, critical in (
            *extensions,
            (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
            (x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), False),
        ):
            builder = builder.add_extension(extension, critical)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()


def _name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)
