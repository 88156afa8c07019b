"""Pure: offline X.509 checks. Their messages hold nothing that changes from one look to the next.

Each function imports what it needs of `cryptography`, which a manager with these controllers off never loads.
"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from reconcilers.api import timestamp

if TYPE_CHECKING:
    from cryptography import x509

    Certificates = Sequence[x509.Certificate]


def parse(pem: bytes) -> list[x509.Certificate] | None:
    from cryptography import x509

    try:
        certificates = x509.load_pem_x509_certificates(pem)
        for each in certificates:
            len(each.extensions)  # they are parsed on first use, and may be garbled too
    except (ValueError, x509.InvalidVersion, x509.DuplicateExtension, x509.UnsupportedGeneralNameType):
        return None
    return certificates


def is_authority(certificate: x509.Certificate) -> bool:
    from cryptography import x509

    return any(
        isinstance(each.value, x509.BasicConstraints) and each.value.ca for each in certificate.extensions
    )


def covers(pattern: str, host: str) -> bool:
    """A wildcard stands for exactly one label."""
    pattern = pattern.lower()
    return pattern == host or (pattern.startswith("*.") and pattern[2:] == host.partition(".")[2])


def server_fault(
    leaf: x509.Certificate, chain: Certificates, roots: Certificates, host: str, now: datetime
) -> str:
    """Why a client would refuse `leaf` for `host`, or nothing. A root that is only in `chain` is not trusted."""
    from cryptography import x509
    from cryptography.x509 import verification

    if now > leaf.not_valid_after_utc:
        return f"expired at {timestamp(leaf.not_valid_after_utc)}"
    if now < leaf.not_valid_before_utc:
        return f"is not valid before {timestamp(leaf.not_valid_before_utc)}"
    names = [
        name
        for each in leaf.extensions
        if isinstance(each.value, x509.SubjectAlternativeName)
        for name in each.value.get_values_for_type(x509.DNSName)
    ]
    if not any(covers(name, host) for name in names):
        return f"is for {', '.join(sorted(names)) or 'no DNS name'}, not for {host}"

    # What TLS clients demand. The library's default, the public web's profile, refuses many private CAs.
    anything, either = verification.ExtensionPolicy.permit_all(), verification.Criticality.AGNOSTIC
    policy = verification.PolicyBuilder().store(verification.Store(list(roots))).time(now)
    policy = policy.extension_policies(
        ca_policy=anything.require_present(x509.BasicConstraints, either, _must_be_authority),
        ee_policy=anything.require_present(x509.SubjectAlternativeName, either, None).may_be_present(
            x509.ExtendedKeyUsage, either, _must_serve
        ),
    )
    try:
        policy.build_server_verifier(x509.DNSName(host)).verify(leaf, list(chain))
    except verification.VerificationError as error:
        return f"is not trusted (issuer {leaf.issuer.rfc4514_string()}): {error}"
    return ""


def seconds_until_a_date_passes(certificates: Certificates, now: datetime, at_most: float) -> float:
    dates = (date for each in certificates for date in (each.not_valid_before_utc, each.not_valid_after_utc))
    return min([at_most, *((date - now).total_seconds() + 1 for date in dates if date >= now)])


def pair_fault(certificate_pem: bytes, key_pem: bytes) -> str:
    """Why the certificate and key cannot be used together, or nothing. It never quotes the key."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    certificates = parse(certificate_pem)
    if certificates is None:
        return "tls.crt is no PEM certificate"
    try:
        key = load_pem_private_key(key_pem, password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return "tls.key is no unencrypted PEM private key"
    return "" if key.public_key() == certificates[0].public_key() else "tls.key is not the key of tls.crt"


def _must_be_authority(_: object, __: x509.Certificate, constraints: x509.BasicConstraints) -> None:
    if not constraints.ca:
        raise ValueError("its issuer is no CA")


def _must_serve(_: object, __: x509.Certificate, usages: x509.ExtendedKeyUsage | None) -> None:
    from cryptography.x509.oid import ExtendedKeyUsageOID

    if usages is not None and ExtendedKeyUsageOID.SERVER_AUTH not in usages:
        raise ValueError("it is not meant for servers")
