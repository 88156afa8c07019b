"""What real clusters' kubeconfigs and networks ask of the client."""

import asyncio
import json
import socket
import ssl
from base64 import b64encode
from datetime import timedelta

import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from controlplane.command import address
from controlplane.sandbox.authority import Authority
from reconcilers.kube.client import BearerToken, connect
from reconcilers.kube.connection import proxy_for
from reconcilers.kube.errors import ConfigurationError
from reconcilers.runtime.process import clock
from reconcilers.runtime.process.http.listening import listening_socket


def kubeconfig(folder, cluster, user):
    config = {
        "current-context": "it",
        "clusters": [{"name": "it", "cluster": cluster}],
        "users": [{"name": "it", "user": user}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
    }
    (folder / "config").write_text(json.dumps(config))
    return str(folder / "config")


@pytest.mark.parametrize(
    ("server", "no_proxy", "proxied"),
    [
        ("10.0.0.1", "", True),
        ("10.0.0.1", "example.com, 10.0.0.0/8", False),
        ("10.0.0.1", "10.0.0.1:443", False),
        ("10.0.0.1:6443", "10.0.0.1:443", True),
        ("[fd00::1]", "fd00::/64", False),
        ("api.example.com", "Example.com", False),
        ("example.com", ".example.com", True),
        ("badexample.com", "example.com,", True),
        ("example.com", "*", False),
        ("127.0.0.1:6443", "", False),
    ],
)
def test_no_proxy_is_read_as_kubectl_reads_it(server, no_proxy, proxied):
    proxy = proxy_for(f"https://{server}", {"https_proxy": "proxy:3128", "NO_PROXY": no_proxy})
    assert proxy == ("http://proxy:3128" if proxied else None)


async def test_a_cluster_that_only_the_proxy_can_reach_is_reached(sandbox, tmp_path, monkeypatch):
    asked = []

    async def pipe(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        asked.append((await reader.readuntil(b"\r\n\r\n")).split()[:2])
        from_server, to_server = await asyncio.open_connection("127.0.0.1", sandbox.cluster.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, to_server), pipe(from_server, writer), return_exceptions=True)

    authority = str(sandbox.cluster.authority)
    cluster = {
        "server": "https://private.invalid",
        "tls-server-name": "kubernetes.default",
        "certificate-authority": authority,
    }
    async with await asyncio.start_server(tunnel, "127.0.0.1", 0) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        monkeypatch.setenv("NO_PROXY", "example.com")
        async with connect(kubeconfig(tmp_path, cluster, {"token": sandbox.token})) as client:
            assert b"gitVersion" in await client.request("GET", "/version")
    assert asked == [[b"CONNECT", b"private.invalid:443"]]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("gke-absent-plugin", "gke-absent-plugin .* is not installed: Get it here"),
        ("false", "gave no credentials"),
    ],
)
async def test_a_credential_plugin_that_fails_is_named(tmp_path, command, message):
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1beta1",
        "command": command,
        "installHint": "Get it\nhere",
    }
    with pytest.raises(ConfigurationError, match=message):
        async with connect(kubeconfig(tmp_path, {"server": "https://127.0.0.1:1"}, {"exec": plugin})):
            pass


async def test_kubeconfigs_are_merged_as_kubectl_merges_them_and_a_token_file_is_read_again(
    sandbox, tmp_path
):
    (tmp_path / "other").mkdir()
    (tmp_path / "ca").write_bytes(sandbox.cluster.authority.read_bytes())
    (tmp_path / "token").write_text("expired\n")
    cluster = {"server": f"https://127.0.0.1:{sandbox.cluster.port}/", "certificate-authority": "ca"}
    first = kubeconfig(tmp_path, cluster, {"tokenFile": "token", "as-groups": None})
    second = kubeconfig(tmp_path / "other", {"server": "https://127.0.0.1:1"}, {"token": "wrong"})
    async with connect(f"{tmp_path}/absent:{first}:{second}") as client:
        (tmp_path / "token").write_text(f"{sandbox.token}\n")
        assert b"kube-system" in await client.request("GET", "/api/v1/namespaces")


async def test_a_credential_plugins_token_is_used_and_fetched_again_after_a_refusal(sandbox, tmp_path):
    version, answer = "client.authentication.k8s.io/v1beta1", tmp_path / "answer"

    def offer(token):
        answer.write_text(
            json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}})
        )

    offer("expired")
    cluster = {"server": f"https://127.0.0.1:{sandbox.cluster.port}", "insecure-skip-tls-verify": True}
    user = {"exec": {"apiVersion": version, "command": "cat", "args": [str(answer)]}}
    async with connect(kubeconfig(tmp_path, cluster, user)) as client:
        offer(sandbox.token)
        assert b"kube-system" in await client.request("GET", "/api/v1/namespaces")


async def test_a_client_certificate_signs_us_in_and_never_goes_with_anothers_token(tmp_path):
    authority, seen = Authority(), []
    certificate, key = (each.encode() for each in authority.issue("api").values())

    async def answer(request):
        seen.append(request.transport.get_extra_info("peercert") is not None)
        return web.Response()

    (tmp_path / "own").write_bytes(key + certificate)
    tls, runner = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), web.ServerRunner(web.Server(answer))
    tls.load_cert_chain(tmp_path / "own")
    tls.load_verify_locations(cadata=authority.pem)
    tls.verify_mode = ssl.CERT_OPTIONAL
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    cluster = {"server": f"https://127.0.0.1:{runner.addresses[0][1]}", "insecure-skip-tls-verify": True}
    user = {
        "client-certificate-data": b64encode(certificate).decode(),
        "client-key-data": b64encode(key).decode(),
    }
    try:
        async with connect(kubeconfig(tmp_path, cluster, user)) as client:
            for each in (client, client.derive(credentials=BearerToken("theirs"))):
                await each.request("GET", "/version")
    finally:
        await runner.cleanup()
    assert seen == [True, False]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("users: [{token: hunter2", "it is not valid YAML"),
        ("", "it has no current-context"),
        ("current-context: gone", "it has no context 'gone'"),
        ("{current-context: a, contexts: [{name: a, context: {cluster: b}}]}", "it has no cluster 'b'"),
    ],
)
async def test_a_broken_kubeconfig_is_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "config").write_text(text)
    with pytest.raises(ConfigurationError, match=cause):
        async with connect(str(tmp_path / "config")):
            pass


async def test_a_ca_without_a_key_identifier_is_trusted_where_python_is_strict(tmp_path, strict_tls):
    key, now = ec.generate_private_key(ec.SECP256R1()), clock.now()

    def certificate(name, extension):
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={each}") for each in ("ca", name))
        builder = x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
        builder = builder.not_valid_before(now - timedelta(1)).not_valid_after(now + timedelta(1))
        signed = builder.add_extension(extension, critical=True).sign(key, hashes.SHA256())
        return signed.public_bytes(serialization.Encoding.PEM)

    async def answer(_):
        return web.Response(text="ok")

    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (tmp_path / "ca").write_bytes(certificate("ca", x509.BasicConstraints(True, None)))
    (tmp_path / "own").write_bytes(
        private + certificate("api", x509.SubjectAlternativeName([x509.DNSName("api")]))
    )
    tls, runner = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), web.ServerRunner(web.Server(answer))
    tls.load_cert_chain(tmp_path / "own")
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    server = f"https://127.0.0.1:{runner.addresses[0][1]}"
    cluster = {"server": server, "tls-server-name": "api", "certificate-authority": str(tmp_path / "ca")}
    try:
        async with connect(kubeconfig(tmp_path, cluster, {"token": "t"})) as client:
            assert await client.request("GET", "/version") == b"ok"
    finally:
        await runner.cleanup()


def test_an_address_without_a_host_takes_ipv4_and_ipv6():
    with socket.socket(socket.AF_INET6) as probe:
        try:
            probe.bind(("::1", 0))
        except OSError:
            pytest.skip("this machine has no IPv6 loopback")
    with listening_socket(*address(":0")) as listener:
        for host in ("127.0.0.1", "::1"):
            socket.create_connection((host, listener.getsockname()[1]), 5).close()
