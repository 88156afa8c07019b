"""Single sign-on to the dashboard in a browser, against Debian's Glewlwyd."""

import json
import shutil
import sqlite3
import sysconfig
from contextlib import closing, contextmanager
from pathlib import Path

import requests
from joserfc.jwk import RSAKey
from playwright.sync_api import expect, sync_playwright

from controlplane.sandbox.authority import Authority
from controlplane.sandbox.process import Process, free_port
from controlplane.sandbox.waiting import eventually
from tests.dashboard.browsing import Visits, launch, live
from tests.dashboard.world import World
from tests.production.tools import glewlwyd

SECRET = "a+secret%2Fof/ours="
MODULES = {
    "user_module": "user",
    "user_middleware_module": "user_middleware",
    "client_module": "client",
    "user_auth_scheme_module": "scheme",
    "plugin_module": "plugin",
}
TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "application/javascript",
    ".json": "application/json",
}


@contextmanager
def provider(folder):
    """Gives its URL, and a function that posts to its API as the administrator."""
    root, port, authority = glewlwyd(), free_port(), Authority()
    url, pages = f"https://localhost:{port}", folder / "pages"
    for name, text in {"ca.crt": authority.pem, **authority.issue("localhost")}.items():
        (folder / name).write_text(text)
    share, log = root / "usr/share", folder / "log"
    log.touch()
    with closing(sqlite3.connect(folder / "db")) as database:
        database.executescript((share / "dbconfig-common/data/glewlwyd/install/sqlite3").read_text())

    def copy(source, target):
        """A link may lead to a package that the machine has, and that was therefore not unpacked."""
        unpacked = Path(source).resolve()
        shutil.copy(unpacked if unpacked.exists() else "/" / unpacked.relative_to(root.resolve()), target)

    wanted = {"ignore": shutil.ignore_patterns("config.json", "*.map", "fonts"), "copy_function": copy}
    shutil.copytree(share / "glewlwyd/webapp", pages, **wanted)
    shutil.copy(share / "glewlwyd/templates/config.json", pages)
    settings = {
        "port": port,
        "bind_address": "127.0.0.1",
        "external_url": url,
        "login_url": "login.html",
        "api_prefix": "api",
        "static_files_path": f"{pages}/",
        "log_mode": "file",
        "log_level": "INFO",
        "log_file": str(log),
        "use_secure_connection": True,
        "secure_connection_key_file": str(folder / "tls.key"),
        "secure_connection_pem_file": str(folder / "tls.crt"),
        **{f"{name}_path": str(root / "usr/lib/glewlwyd" / part) for name, part in MODULES.items()},
    }
    types = ",".join(f'{{extension="{end}"; mime_type="{type}"}}' for end, type in TYPES.items())
    (folder / "conf").write_text(
        "".join(f"{name}={json.dumps(value)}\n" for name, value in settings.items())
        + f'database={{type="sqlite3"; path="{folder / "db"}"}}\nstatic_files_mime_types=({types})\n'
    )
    libraries = {"LD_LIBRARY_PATH": str(root / "usr/lib" / sysconfig.get_config_var("MULTIARCH"))}
    argv = [root / "usr/bin/glewlwyd", f"--config-file={folder / 'conf'}"]
    with Process("glewlwyd", argv, folder / "output", libraries) as server, requests.Session() as admin:

        def post(path, **body):
            answer = admin.post(f"{url}/api/{path}/", json=body, verify=folder / "ca.crt", timeout=60)
            assert answer.ok, (answer.text, log.read_text())

        server.wait_until(lambda: "Glewlwyd started" in log.read_text(), "it listened")
        post("auth", username="admin", password="password")
        yield url, post


def test_sign_in_and_sign_out(tmp_path, new_sandbox, manage):
    with provider(tmp_path) as (url, post), sync_playwright() as playwright:
        issuer, key = f"{url}/api/oidc", RSAKey.generate_key(2048)
        parameters = {
            "iss": issuer,
            "jwt-type": "rsa",
            "jwt-key-size": "256",
            "key": key.as_pem(private=True).decode(),
            "cert": key.as_pem(private=False).decode(),
            "jwks-show": True,
            # Under a minute, so each request renews it.
            "access-token-duration": 50,
            "auth-type-code-enabled": True,
            "auth-type-refresh-enabled": True,
            "auth-type-id-token-enabled": True,
            "auth-type-token-enabled": False,
            "auth-type-none-enabled": False,
            "auth-type-password-enabled": False,
            "auth-type-client-enabled": False,
            "pkce-allowed": True,
            "pkce-required": True,
            "introspection-revocation-allowed": True,
            "introspection-revocation-allow-target-client": True,
            "name-claim": "mandatory",
        }
        post("mod/plugin", module="oidc", name="oidc", parameters=parameters)
        post("user", username="ann", name="ann", password="her-password", scope=["openid", "g_profile"])
        trust = [
            f"--oidc-issuer-url={issuer}",
            "--oidc-client-id=pilothouse",
            f"--oidc-ca-file={tmp_path / 'ca.crt'}",
        ]
        claims = ["--oidc-username-claim=name", "--oidc-username-prefix=sso:"]
        world = World(new_sandbox(api_server_flags=[*trust, *claims]), manage)
        (tmp_path / "secret").write_text(SECRET)
        world.web = world.start_web(
            *trust, f"--oidc-client-secret-file={tmp_path / 'secret'}", "--oidc-scopes=openid"
        )
        post(
            "client",
            client_id="pilothouse",
            confidential=True,
            password=SECRET,
            scope=[],
            redirect_uri=[f"{world.web.url}/sign-in/callback/"],
            authorization_type=["code", "refresh_token"],
            token_endpoint_auth_method=["client_secret_basic"],
        )

        expect.set_options(timeout=60_000)
        # With Playwright's own option, Chromium breaks off each handshake first, and gives up on some files.
        browser = launch(playwright, "--ignore-certificate-errors")
        page = Visits(browser, world.web.url, "")("/resources/", token="")
        page.get_by_role("link", name="Use single sign-on").click()
        page.locator("#username").fill("ann")
        page.locator("#password").fill("her-password")
        page.locator("#password").press("Enter")
        page.get_by_role("button", name="Continue").click()
        expect(live(page).locator(".user")).to_have_text("sso:ann")
        expect(page).to_have_url(f"{world.web.url}/resources/")

        # It takes our refresh token, but answers with no ID token. So the session goes on with the first.
        issued = "Access token generated for client 'pilothouse'"
        eventually(lambda: (tmp_path / "log").read_text().count(issued) > 1)
        page.reload()
        expect(page.locator(".user")).to_have_text("sso:ann")
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("heading", name="Sign in to Pilothouse")).to_be_visible()
        assert {"pilothouse-token", "pilothouse-refresh"}.isdisjoint(
            each["name"] for each in page.context.cookies()
        )
        assert "cannot use the OpenID Connect provider" not in world.web.log
