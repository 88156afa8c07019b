"""Single sign-on, under a path prefix, with a provider that the sandbox's API server trusts."""

import asyncio
import json
import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs, urlsplit

import pytest
import requests
from playwright.sync_api import expect

from controlplane.sandbox.authority import Authority
from controlplane.sandbox.waiting import eventually
from dashboard.model.values import Refusal
from dashboard.web.auth import oidc
from dashboard.web.settings import OIDC_CA_FILE, OIDC_CLIENT_ID, OIDC_ISSUER_URL
from reconcilers.api import Settings
from tests.dashboard.browsing import flaws, live, row
from tests.dashboard.provider import CLIENT_ID, CLIENT_SECRET, Provider
from tests.dashboard.world import READ, TENANT_GROUPS, Visitor, World

PREFIX = "/tools/pilothouse"
# The provider uses parts of Authlib that are deprecated.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(scope="module")
def world(module_new_sandbox, module_manage, tmp_path_factory):
    with Provider(tmp_path_factory.mktemp("provider")) as provider:
        trust = [
            f"--oidc-issuer-url={provider.url}",
            f"--oidc-client-id={CLIENT_ID}",
            f"--oidc-ca-file={provider.ca_file}",
        ]
        webhook = provider.ca_file.with_name("webhook.json")
        reviewer = {"server": f"{provider.url}/review", "certificate-authority": str(provider.ca_file)}
        config = {
            "clusters": [{"name": "a", "cluster": reviewer}],
            "contexts": [{"name": "a", "context": {"cluster": "a"}}],
            "current-context": "a",
        }
        webhook.write_text(json.dumps(config))
        flags = [
            "--oidc-username-prefix=sso:",
            f"--authentication-token-webhook-config-file={webhook}",
            "--authentication-token-webhook-version=v1",
            "--authentication-token-webhook-cache-ttl=0",
        ]
        world = World(module_new_sandbox(api_server_flags=[*trust, *flags]), module_manage)
        world.provider = provider
        world.flags = [
            *trust,
            f"--oidc-client-secret-file={provider.secret_file}",
            f"--path-prefix={PREFIX}/",
            "--oidc-parameters=access_type=offline",
        ]
        world.web = world.start_web(*world.flags)
        for namespace in ("shop", "vault"):
            world.trigger(world.sandbox.create_namespace(namespace), f"{namespace}-orders")
        world.bind(
            "Role",
            "reader",
            "shop",
            [{"apiGroups": TENANT_GROUPS, "resources": ["*"], "verbs": [*READ, "patch"]}],
        )
        subject = {"kind": "User", "name": "sso:reader", "apiGroup": "rbac.authorization.k8s.io"}
        world.api.patch("RoleBinding", "reader", "shop", {"subjects": [subject]})
        yield world


@pytest.fixture(autouse=True)
def provider(world):
    world.provider.code_seconds, world.provider.token_seconds, world.provider.more_claims = 60, 3600, {}
    world.provider.like_google = False
    return world.provider


def callback(world, visitor, **form):
    """Goes through the provider, and gives the path that it sends the browser back to."""
    away = visitor.get(f"{PREFIX}/sign-in/provider/", allow_redirects=False).headers["Location"]
    back = requests.post(
        away, form or {"sub": "reader"}, verify=world.provider.ca_file, allow_redirects=False, timeout=60
    )
    return back.headers["Location"].removeprefix(visitor.url)


def user_of(visitor):
    return visitor.get(f"{PREFIX}/api/v1/session/").json().get("user")


def test_sign_in_sees_what_rbac_allows_outlives_its_token_and_signs_out(world, provider, visit):
    provider.token_seconds = 4
    page = visit(f"{PREFIX}/resources/?kind=Trigger", token="", ignore_https_errors=True)
    assert flaws(page) == []
    page.get_by_role("link", name="Use single sign-on").click()
    page.get_by_placeholder("sub").fill("reader")
    page.get_by_role("button", name="Authorize").click()
    expect(page).to_have_url(f"{world.web.url}{PREFIX}/resources/?kind=Trigger")
    expect(live(page).locator(".user")).to_have_text("sso:reader")
    expect(page.locator("tbody tr")).to_have_count(1)

    # The socket ends with the first token, and the page gets another by itself.
    with page.expect_websocket():
        provider.token_seconds = 3600
    world.trigger("shop", "later")
    expect(row(page, "later")).to_be_visible()
    assert provider.refreshes and page.evaluate("window.neverReloaded")

    page.get_by_role("link", name="later").click()
    live(page).get_by_role("button", name="Pause reconciling").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("paused")
    cookies = {each["name"]: each for each in page.context.cookies() if each["name"].startswith("pilothouse")}
    assert {(each["httpOnly"], each["path"]) for each in cookies.values()} == {(True, f"{PREFIX}/")}
    page.get_by_role("button", name="Sign out").click()
    expect(page).to_have_url(re.compile(f"^{provider.url}/oauth2/end_session"))
    assert parse_qs(urlsplit(page.url).query)["id_token_hint"] == [cookies["pilothouse-token"]["value"]]
    assert cookies["pilothouse-refresh"]["value"] in provider.revoked
    page.goto(f"{PREFIX}/")
    expect(page.get_by_role("heading", name="Sign in to Pilothouse")).to_be_visible()
    secrets = [CLIENT_SECRET, *(each["value"] for each in cookies.values())]
    assert [each for each in secrets if each in world.web.log] == []


def test_a_cluster_that_takes_only_access_tokens_gets_one_which_is_renewed_and_revoked(world, provider):
    provider.like_google, provider.token_seconds = True, 30
    visitor = Visitor(world.web.url)
    visitor.get(callback(world, visitor), allow_redirects=False)
    first, provider.token_seconds = visitor.cookies["pilothouse-token"], 3600
    assert "." not in first
    assert user_of(visitor) == "sso:reader"
    second, refresh = visitor.cookies["pilothouse-token"], visitor.cookies["pilothouse-refresh"]
    assert second != first
    page = visitor.get(f"{PREFIX}/resources/?kind=Trigger").text
    assert "shop-orders" in page
    assert "vault-orders" not in page
    assert visitor.cookies["pilothouse-token"] == second

    form = {"csrfmiddlewaretoken": re.search('csrfmiddlewaretoken" value="([^"]+)', page)[1]}
    away = visitor.post(f"{PREFIX}/sign-out/", form, allow_redirects=False).headers["Location"]
    assert refresh in provider.revoked
    assert second not in away
    assert [each.name for each in visitor.cookies if each.name.startswith("pilothouse-token")] == []


def test_google_is_asked_for_a_refresh_token_in_its_own_way():
    given = {"PILOTHOUSE_OIDC_SCOPES": "email,offline_access", "PILOTHOUSE_OIDC_PARAMETERS": "hd=example.com"}
    google = Settings({**given, "PILOTHOUSE_OIDC_ISSUER_URL": "https://accounts.google.com"})
    asked = {"access_type": "offline", "prompt": "consent", "hd": "example.com"}
    assert oidc.request_of(google) == (["openid", "email"], asked)
    assert oidc.request_of(Settings(given)) == (["openid", "email", "offline_access"], {"hd": "example.com"})


@pytest.mark.parametrize(
    "fault", ["wrong code", "reused", "expired", "wrong state", "another's code", "denied"]
)
def test_bad_answer_from_the_provider_signs_nobody_in(world, provider, fault):
    visitor = Visitor(world.web.url)
    provider.code_seconds = -1 if fault == "expired" else 60
    path = callback(world, visitor, **({"action": "deny"} if fault == "denied" else {}))
    if fault == "reused":
        first = Visitor(world.web.url)
        first.cookies.update(visitor.cookies)
        assert first.get(path).status_code == 200
    elif fault == "another's code":
        theirs = re.search("code=[^&]+", callback(world, Visitor(world.web.url)))[0]
        path = re.sub("code=[^&]+", theirs, path)
    elif fault.startswith("wrong"):
        path = path.replace(f"{fault.split()[1]}=", f"{fault.split()[1]}=x")
    response = visitor.get(path)
    assert response.status_code == 401 and 'role="alert"' in response.text
    assert user_of(visitor) is None


@pytest.mark.slow
def test_another_replica_finishes_the_sign_in_and_takes_a_long_token(world, provider):
    provider.more_claims = {"groups": [f"group-{number:030}" for number in range(90)]}
    visitor = Visitor(world.web.url)
    path = callback(world, visitor)
    with world.start_web(*world.flags) as other:
        host = {
            "Host": urlsplit(visitor.url).netloc,
            "Cookie": "; ".join(f"{name}={value}" for name, value in visitor.cookies.items()),
        }
        answer = Visitor(other.url).get(path, headers=host, allow_redirects=False)
    cookies = dict(re.findall(r"(pilothouse-[\w-]+)=([^;]+)", answer.headers["Set-Cookie"]))
    assert len(cookies["pilothouse-token"] + cookies["pilothouse-token-rest"]) > 4096
    assert visitor.get(f"{PREFIX}/api/v1/session/", cookies=cookies).json()["user"] == "sso:reader"


def test_every_link_stays_under_the_prefix_and_a_token_still_works(world):
    admin = Visitor(world.web.url, world.sandbox.token)
    for page in (
        "",
        "resources/?limit=1",
        "resources/Trigger/shop/shop-orders/",
        "targets/",
        "controllers/",
        "api/",
        "sign-in/",
    ):
        response = admin.get(f"{PREFIX}/{page}")
        links = re.findall(r'(?:href|src|action)="(/[^"]*)"', response.text)
        assert response.status_code == 200 and links
        assert [each for each in links if not each.startswith(f"{PREFIX}/")] == [], page
    first = eventually(lambda: admin.get(f"{PREFIX}/api/v1/resources/?limit=1").json()["next"])
    assert first.startswith(f"{PREFIX}/api/v1/resources/?") and admin.get(first).status_code == 200
    assert admin.get(f"{PREFIX}/api/v1/schema/").json()["servers"] == [{"url": PREFIX}]
    assert admin.get("/healthz").status_code == admin.get(PREFIX).status_code == 200


def test_tabs_that_start_together_all_finish_and_leave_few_cookies(world):
    visitor = Visitor(world.web.url)
    paths = [callback(world, visitor) for _ in range(7)]
    assert len([each for each in visitor.cookies if each.name.startswith("pilothouse-sign-in")]) == 5
    assert [visitor.get(each).status_code for each in paths[-2:]] == [200, 200]
    assert user_of(visitor) == "sso:reader"


@pytest.mark.slow
def test_a_provider_that_hangs_is_named_and_the_page_heals(world, provider, visit):
    provider.token_seconds = 3
    page = visit(f"{PREFIX}/sign-in/provider/", token="", ignore_https_errors=True)
    page.get_by_placeholder("sub").fill("reader")
    page.get_by_role("button", name="Authorize").click()
    live(page)
    provider.answering.clear()
    try:
        expect(page.locator("#banner")).to_contain_text("the sign-on provider does not answer")
    finally:
        provider.token_seconds = 3600
        provider.answering.set()
    expect(page.locator("#banner")).to_be_hidden()
    assert page.evaluate("window.neverReloaded")


def test_without_eventing_or_with_a_controller_that_only_the_manager_has_the_pages_follow(world, tmp_path):
    admin = Visitor(world.web.url, world.sandbox.token)
    package = tmp_path / "broken-1.0.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: broken\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text("[pilothouse.controllers]\nbroken = no_such_module:FEATURE\n")
    assert f'href="{PREFIX}/targets/"' in admin.get(f"{PREFIX}/").text
    with world.start_manager("--cloud-provider=none", PYTHONPATH=str(tmp_path)):
        eventually(lambda: "no_such_module" in admin.get(f"{PREFIX}/controllers/?state=Failed").text)
        page = admin.get(f"{PREFIX}/controllers/plugin-broken-controller/")
        assert page.status_code == 200 and "no_such_module" in page.text
        assert f'href="{PREFIX}/targets/"' not in page.text


def test_a_ca_with_no_key_usage_is_trusted_where_python_is_strict_and_another_ca_is_not(
    provider, strict_tls, tmp_path
):
    def refusal(ca_file):
        environ = {
            OIDC_ISSUER_URL.name: provider.url,
            OIDC_CLIENT_ID.name: CLIENT_ID,
            OIDC_CA_FILE.name: str(ca_file),
        }
        with ThreadPoolExecutor() as beside_the_browser, pytest.raises(Refusal) as raised:
            asked = oidc.Provider(Settings(environ)).redeem(
                oidc.Attempt.new(), "no code", "https://localhost/"
            )
            beside_the_browser.submit(asyncio.run, asked).result()
        return str(raised.value)

    assert "the provider refused" in refusal(provider.ca_file)
    (tmp_path / "other").write_text(Authority().pem)
    assert "cannot be reached" in refusal(tmp_path / "other")
