"""Which servers we trust over TLS. The rules are Go's, as in kubectl and Knative, and the same under every Python."""

import ssl


def trusting(cadata: str | None = None, cafile: str | None = None) -> ssl.SSLContext:
    """With neither argument, it trusts the system's CAs. Reading those blocks for tens of milliseconds."""
    context = ssl.create_default_context(cadata=cadata, cafile=cafile)
    # Python 3.13 refuses a CA with no key usage, such as `openssl req -x509` makes. Older ones want a root CA.
    context.verify_flags = context.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    return context
