"""Pure: the webhook's CA and serving certificate, and the next step in their life. The Secret holds all state.

Any replica can take the next step of a CA's rotation. First the new CA (`next-ca-*`) joins the old one in both
`caBundle`s. Once the API server has had time to trust it, it signs the serving certificate. The old CA
(`previous-ca-*`) is dropped when its last certificate has expired.
"""

import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

CA_LIFE = timedelta(days=365)
SERVING_LIFE = timedelta(days=30)
CLOCK_SKEW = timedelta(minutes=5)
# From when both configurations show a new CA until every API server is taken to have loaded it.
SETTLING = timedelta(seconds=10)

_PEM = serialization.Encoding.PEM
_UNREADABLE = (KeyError, ValueError, TypeError, UnsupportedAlgorithm, x509.ExtensionNotFound)


@dataclass(frozen=True)
class Pair:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey = field(repr=False, compare=False)

    @property
    def certificate_pem(self) -> bytes:
        return self.certificate.public_bytes(_PEM)

    @property
    def key_pem(self) -> bytes:
        return self.key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())

    @property
    def expires(self) -> datetime:
        return self.certificate.not_valid_after_utc

    @property
    def due(self) -> datetime:
        """When to renew it, which is with a third of its life left."""
        return self.expires - (self.expires - self.certificate.not_valid_before_utc) / 3

    @property
    def names(self) -> frozenset[str]:
        found = (each.value for each in self.certificate.extensions)
        lists = (each for each in found if isinstance(each, x509.SubjectAlternativeName))
        return frozenset(str(name.value) for each in lists for name in each)


@dataclass(frozen=True)
class Keyring:
    ca: Pair
    # None only as read from a damaged Secret.
    serving: Pair | None
    # While a rotation is under way: the CA to come, and since when both configurations have shown it.
    next_ca: Pair | None = None
    next_trusted: datetime | None = None
    # After it: the CA that was, until the last certificate that it signed has expired.
    previous_ca: x509.Certificate | None = None
    previous_until: datetime | None = None

    @property
    def bundle(self) -> bytes:
        """Every CA that the API server must trust."""
        trusted = (self.ca.certificate, self.next_ca and self.next_ca.certificate, self.previous_ca)
        return b"".join(each.public_bytes(_PEM) for each in trusted if each)

    @property
    def next_step(self) -> datetime:
        """When `advance` has something to do, if nothing else changes."""
        times = (
            self.serving and self.serving.due,
            self.next_trusted and self.next_trusted + SETTLING,
            self.previous_until,
            self.ca.expires if self.next_ca else self.ca.due,
        )
        return min(each for each in times if each)


def new_keyring(names: frozenset[str], now: datetime) -> Keyring:
    ca = _new_ca(now)
    return Keyring(ca, _new_serving(ca, names, now))


def advance(ring: Keyring, names: frozenset[str], now: datetime, *, published: bool, rotate: bool) -> Keyring:
    """The keyring's next state. `published`: both configurations hold `ring.bundle`. `rotate`: replace the CA early."""
    # Names are only added, so that replicas with different flags agree on one certificate.
    names |= ring.serving.names if ring.serving else frozenset()
    if now >= ring.ca.expires:
        return new_keyring(names, now)
    if ring.previous_until and now >= ring.previous_until:
        ring = replace(ring, previous_ca=None, previous_until=None)
    if ring.serving is None or ring.serving.names != names or now >= ring.serving.due:
        ring = replace(ring, serving=_new_serving(ring.ca, names, now))
    assert ring.serving is not None
    if ring.next_ca is None:
        return replace(ring, next_ca=_new_ca(now)) if rotate or now >= ring.ca.due else ring
    if not published or ring.next_trusted is None:
        return replace(ring, next_trusted=now if published else None)
    if now < ring.next_trusted + SETTLING:
        return ring
    serving = _new_serving(ring.next_ca, names, now)
    return Keyring(
        ring.next_ca, serving, previous_ca=ring.ca.certificate, previous_until=ring.serving.expires
    )


def read_keyring(data: Mapping[str, bytes]) -> Keyring | None:
    """None without a usable CA. Any other part that is damaged is left out, and `advance` replaces it."""
    ca, serving, next_ca = (_read_pair(data, name) for name in ("ca", "server", "next-ca"))
    if ca is None:
        return None
    ring = Keyring(ca, serving if serving and _signed(serving, ca) else None)
    if next_ca is not None:
        ring = replace(ring, next_ca=next_ca, next_trusted=_read_time(data, "next-ca-trusted-since"))
    if until := _read_time(data, "previous-ca-trusted-until"):
        try:
            previous = x509.load_pem_x509_certificate(data["previous-ca-cert.pem"])
        except _UNREADABLE:
            return ring
        ring = replace(ring, previous_ca=previous, previous_until=until)
    return ring


def write_keyring(ring: Keyring) -> dict[str, bytes | None]:
    """The Secret's data, with None for each of our keys that it must not have."""
    data: dict[str, bytes | None] = {}
    for name, pair in (("ca", ring.ca), ("server", ring.serving), ("next-ca", ring.next_ca)):
        data[f"{name}-cert.pem"] = pair.certificate_pem if pair else None
        data[f"{name}-key.pem"] = pair.key_pem if pair else None
    data["previous-ca-cert.pem"] = ring.previous_ca.public_bytes(_PEM) if ring.previous_ca else None
    times = {"next-ca-trusted-since": ring.next_trusted, "previous-ca-trusted-until": ring.previous_until}
    return data | {name: moment.isoformat().encode() if moment else None for name, moment in times.items()}


def _read_pair(data: Mapping[str, bytes], name: str) -> Pair | None:
    try:
        certificate = x509.load_pem_x509_certificate(data[f"{name}-cert.pem"])
        key = serialization.load_pem_private_key(data[f"{name}-key.pem"], None)
        if isinstance(key, ec.EllipticCurvePrivateKey) and key.public_key() == certificate.public_key():
            return Pair(certificate, key)
    except _UNREADABLE:
        pass
    return None


def _read_time(data: Mapping[str, bytes], name: str) -> datetime | None:
    try:
        moment = datetime.fromisoformat(data[name].decode())
    except _UNREADABLE:
        return None
    return moment if moment.tzinfo else None


def _signed(serving: Pair, ca: Pair) -> bool:
    try:
        serving.certificate.verify_directly_issued_by(ca.certificate)
    except (InvalidSignature, *_UNREADABLE):
        return False
    return True


def _new_ca(now: datetime) -> Pair:
    usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)  # to sign, and no more
    critical = (x509.BasicConstraints(ca=True, path_length=0), usage)
    return _issue(f"pilothouse-webhook-ca@{now.timestamp():.0f}", None, now, CA_LIFE, critical, ())


def _new_serving(ca: Pair, names: frozenset[str], now: datetime) -> Pair:
    others = (
        x509.SubjectAlternativeName([_alternative_name(each) for each in sorted(names)]),
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(ca.key.public_key()),
    )
    return _issue("pilothouse-webhook", ca, now, SERVING_LIFE, (x509.BasicConstraints(False, None),), others)


def _issue(
    common_name: str,
    ca: Pair | None,
    now: datetime,
    life: timedelta,
    critical: tuple[x509.ExtensionType, ...],
    others: tuple[x509.ExtensionType, ...],
) -> Pair:
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])
    builder = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(ca.certificate.subject if ca else subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - CLOCK_SKEW)
        .not_valid_after(now + life)
    )
    for extension in (*critical, *others, x509.SubjectKeyIdentifier.from_public_key(key.public_key())):
        builder = builder.add_extension(extension, critical=extension in critical)
    return Pair(builder.sign(ca.key if ca else key, hashes.SHA256()), key)


def _alternative_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)
