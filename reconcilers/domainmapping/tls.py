"""Checks that the Secret which a DomainMapping names can serve TLS. No message quotes its key."""

from datetime import datetime
from math import inf
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from reconcilers.api import Secret, timestamp

_UNREADABLE = (ValueError, TypeError, UnsupportedAlgorithm, x509.InvalidVersion)


def fault_in(secret: Secret) -> str:
    """What is wrong with it, or nothing."""
    if missing := [name for name in ("tls.crt", "tls.key") if not secret.data.get(name)]:
        return f"has no {' and no '.join(missing)}"
    try:
        public = x509.load_pem_x509_certificate(secret.data["tls.crt"]).public_key()
    except _UNREADABLE:
        return "has no PEM certificate in tls.crt"
    try:
        # We never sign with it, and checking a large RSA key would hold up every controller.
        key = load_pem_private_key(secret.data["tls.key"], None, unsafe_skip_rsa_key_validation=True)
    except _UNREADABLE:
        return "has no unencrypted PEM key in tls.key"
    return (
        ""
        if key.public_key() == public
        else "has a tls.key that is not that of the first certificate in tls.crt"
    )


class Distrust(NamedTuple):
    """Why a client would refuse the certificate. With no `reason`, it would not."""

    reason: str
    message: str
    seconds_to_change: float = inf


def distrust(secret: Secret, domain: str, moment: datetime) -> Distrust:
    """For a Secret with no fault. As in browsers, the common name does not count, and `*` stands for one label."""
    certificate = x509.load_pem_x509_certificate(secret.data["tls.crt"])
    try:
        alternatives = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        names = [each.lower() for each in alternatives.get_values_for_type(x509.DNSName)]
    except (x509.ExtensionNotFound, x509.DuplicateExtension, x509.UnsupportedGeneralNameType, ValueError):
        names = []
    if domain not in names and f"*.{domain.partition('.')[2]}" not in names:
        covered = ", ".join(map(ascii, names[:3])) or "no DNS name"
        return Distrust("CertificateNameMismatch", f"has a certificate for {covered}, and not for {domain}")
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    if moment > end:
        return Distrust("CertificateExpired", f"has a certificate that expired at {timestamp(end)}")
    if moment < start:
        message = f"has a certificate that is not valid before {timestamp(start)}"
        return Distrust("CertificateNotYetValid", message, (start - moment).total_seconds())
    return Distrust("", "", (end - moment).total_seconds())
