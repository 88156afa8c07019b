"""webhook-authenticator-controller: renders the kubeconfig with which an API server asks for token reviews."""

import base64

import yaml

from reconcilers.api import ConfigMap, Context, Failed, Secret, Stalled
from reconcilers.health.oauth import certificates
from reconcilers.health.oauth.inputs import as_pem, configured_roots
from reconcilers.health.oauth.section import OAuthServer
from reconcilers.health.oauth.template import oauth_controller

KUBECONFIG = "webhook-authentication-integrated-oauth"


async def check(ctx: Context, server: OAuthServer) -> None:
    named = server.named("Secret", server.client_cert_secret_name)
    async with ctx.step("AuthenticatorCertKeyProgressing"):
        secret = await ctx.get(Secret, server.client_cert_secret_name, server.namespace)
        if secret is None:
            raise Failed("WaitingForCertKey", f"{named} does not exist")
        if missing := [key for key in ("tls.crt", "tls.key") if not secret.data.get(key)]:
            raise Failed("WaitingForCertKey", f"{named} has no {' and no '.join(missing)}")
    if fault := certificates.pair_fault(secret.data["tls.crt"], secret.data["tls.key"]):
        raise Failed("InvalidCertKey", f"{named}: {fault}")
    try:
        roots = await configured_roots(ctx, server)
    except Stalled as error:
        raise Failed(error.reason, str(error)) from None

    cluster = {"server": server.url(server.paths.token_review)}
    if roots:
        cluster["certificate-authority-data"] = _base64(as_pem(roots).encode())
    user = {
        "client-certificate-data": _base64(secret.data["tls.crt"]),
        "client-key-data": _base64(secret.data["tls.key"]),
    }
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "oauth", "cluster": cluster}],
        "users": [{"name": "oauth", "user": user}],
        "contexts": [{"name": "oauth", "context": {"cluster": "oauth", "user": "oauth"}}],
        "current-context": "oauth",
    }
    body = {"data": {"kubeConfig": yaml.safe_dump(kubeconfig).encode()}}
    await ctx.ensure(Secret, KUBECONFIG, body, server.namespace, adopt=True)


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


WEBHOOK_AUTHENTICATOR = oauth_controller(
    "webhook-authenticator-controller",
    "Renders the kubeconfig with which an API server asks the OAuth server to review tokens.",
    check,
    conditions=("AuthenticatorCertKeyProgressing",),
    gets=(ConfigMap,),
    renders={Secret: KUBECONFIG},
    next_steps={
        "WaitingForCertKey": "Create the client Secret with tls.crt and tls.key.",
        "InvalidCertKey": "Put a certificate and its own key, as PEM, in the client Secret.",
    },
)
