"""One verified HTTPS GET of the issuer. Its errors are worded the same for the same fault."""

import asyncio
import os

import aiohttp

from reconcilers.api import Context, ControlPlane, Failed, Fault, trusting
from reconcilers.health.oauth.inputs import as_pem, configured_roots
from reconcilers.health.oauth.section import OAuthServer

INTERVAL_SECONDS = 10
DEADLINE_SECONDS = 5
MAX_BODY = 2**20


async def probe(
    ctx: Context, server: OAuthServer, path: str, *, no_roots: str, failure: str
) -> tuple[int, bytes]:
    """The status, which is 2xx, and the body. `no_roots` and `failure` are the reasons to give otherwise."""
    roots, url = await configured_roots(ctx, server, no_roots), server.url(path)
    ctx.requeue_after(INTERVAL_SECONDS)
    tls = await asyncio.to_thread(trusting, cadata=as_pem(roots) if roots else None)
    try:
        # A session of its own: a connection that was kept would hide a swapped certificate.
        async with (
            asyncio.timeout(DEADLINE_SECONDS),
            aiohttp.ClientSession(auto_decompress=False, skip_auto_headers=("Accept-Encoding",)) as session,
            session.get(url, ssl=tls, allow_redirects=False) as response,
        ):
            if not 200 <= response.status < 300:
                raise Failed(failure, f"GET {url}: the answer is {response.status}")
            body = bytearray()
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > MAX_BODY:
                    raise Failed(failure, f"GET {url}: the answer is over 1 MiB")
            return response.status, bytes(body)
    except (aiohttp.ClientError, TimeoutError) as error:
        raise Failed(failure, f"GET {url}: {_cause(error)}") from None


def _cause(error: Exception) -> str:
    match error:
        case TimeoutError():
            return f"no answer within {DEADLINE_SECONDS} s"
        case aiohttp.ClientConnectorCertificateError():
            return f"its certificate is refused: {getattr(error.certificate_error, 'verify_message', 'not valid')}"
        case aiohttp.ClientSSLError():
            return "the TLS handshake failed"
        case aiohttp.ClientConnectorDNSError():
            return "the host name does not resolve"
        case aiohttp.ClientConnectorError() if error.errno:
            return f"cannot connect: {os.strerror(error.errno)}"
        case aiohttp.ClientConnectorError():
            return "cannot connect"
    return "the connection broke, or the answer is not HTTP"


def next_step(fault: Fault[ControlPlane]) -> str:
    """For a probe that failed, by the cause that `probe` gave."""
    steps = {
        "certificate has expired": "Renew the certificate in the Ingress's TLS Secret for the issuer's host.",
        "its certificate is refused": (
            "Serve a certificate for the issuer's host that a CA in spec.oauthServer.caConfigMapName has signed."
        ),
        "the TLS handshake failed": "Check that the issuer's port speaks TLS, and that the Ingress has a certificate.",
        "the host name does not resolve": "Add a DNS record for the issuer's host, or correct spec.oauthServer.issuer.",
        ": the answer is ": "The server is reached. Read its log, and check the paths in spec.oauthServer.paths.",
        ", not https://": "Make the server's issuer and endpoints agree with spec.oauthServer.",
    }
    otherwise = "Nothing answers there. Check that the server's Pods and the ingress controller run."
    return next((step for words, step in steps.items() if words in fault.message), otherwise)
