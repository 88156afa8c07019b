"""Signing in, the socket, and what happens when a token, a right or the API server goes away."""

import json
import re
import socket
import ssl
import time
from urllib.parse import urlsplit

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from controlplane.sandbox.authority import Authority
from controlplane.sandbox.waiting import eventually
from reconcilers.runtime.sdk.descriptor import PAUSED
from tests.dashboard.world import Visitor, World, receive_until


@pytest.fixture(scope="module")
def world(module_new_sandbox, module_manage, tmp_path_factory):
    world = World(module_new_sandbox(), module_manage)
    token_file = tmp_path_factory.mktemp("token") / "token"
    token_file.write_bytes(f"\ufeff{world.sandbox.token}\r\n".encode())
    world.web = world.start_web(f"--sign-in-token-file={token_file}")
    world.admin = Visitor(world.web.url, world.sandbox.token)
    return world


def csrf(visitor, page):
    return re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', visitor.get(page).text)[1]


def sign_in(visitor, token, **form):
    data = {"csrfmiddlewaretoken": csrf(visitor, "/sign-in/"), "token": token, **form}
    return visitor.post("/sign-in/", data=data, allow_redirects=False, headers={"Origin": visitor.url})


def names(message):
    return [each["name"] for each in message.get("data", {}).get("results", [])]


def test_sign_in_link_works_once_and_redirects_to_a_clean_url(world):
    link = eventually(lambda: re.search(r"Sign in: http://[\d.:]+(\S+)", world.web.log))[1]
    first, second = Visitor(world.web.url), Visitor(world.web.url)
    assert first.get("/sign-in/?code=wrong").status_code == 401
    response = first.get(link, allow_redirects=False)
    assert (response.status_code, response.headers["Location"]) == (303, "/")
    assert re.search(r"pilothouse-token=[^,]*HttpOnly[^,]*SameSite=Lax", response.headers["Set-Cookie"])
    assert first.get("/api/v1/controllers/").status_code == 200
    assert second.get(link).status_code == second.get("/").status_code == 401
    assert world.sandbox.token not in world.web.log
    assert world.web.log.count(link.partition("=")[2]) == 1


@pytest.mark.parametrize(
    ("wanted", "reached"),
    [
        ("/resources/?kind=Trigger", "/resources/?kind=Trigger"),
        ("//elsewhere.invalid/", "/"),
        ("javascript:x", "/"),
    ],
)
def test_sign_in_takes_a_pasted_token_and_returns_only_to_our_own_pages(world, wanted, reached):
    token = world.sandbox.token
    response = sign_in(Visitor(world.web.url), f" Bearer {token[:9]}\r\n{token[9:]}\n", next=wanted)
    assert (response.status_code, response.headers["Location"]) == (303, reached)


@pytest.mark.parametrize(
    ("token", "words"), [("wrong", "does not accept"), (" ", "Paste a"), ("x" * 5000, "too long")]
)
def test_bad_token_sets_no_cookie_and_is_told_why(world, token, words):
    visitor = Visitor(world.web.url)
    assert words in sign_in(visitor, token).text
    assert "pilothouse-token" not in visitor.cookies


def test_action_by_cookie_needs_the_csrf_token_and_our_origin(world):
    namespace = world.namespace()
    world.trigger(namespace, "one")
    visitor = Visitor(world.web.url)
    sign_in(visitor, world.sandbox.token)
    proof, route = {"X-CSRFToken": csrf(visitor, "/")}, f"/resources/Trigger/{namespace}/one/pause/"
    for url in (route, f"/api/v1{route}"):
        assert visitor.post(url).status_code == 403
        assert visitor.post(url, headers={**proof, "Origin": "http://elsewhere.invalid"}).status_code == 403
        assert visitor.post(url, auth=("for", "a-proxy")).status_code == 403
        assert visitor.get(url).status_code == 405
    assert PAUSED not in world.api.get("Trigger", "one", namespace)["metadata"].get("annotations", {})
    assert visitor.post(route, headers=proof, allow_redirects=False).status_code == 303
    assert PAUSED in world.api.get("Trigger", "one", namespace)["metadata"]["annotations"]

    visitor.post("/sign-out/", headers=proof)
    assert visitor.get("/").status_code == 401


def test_every_response_has_a_policy_that_allows_nothing_inline(world):
    for path in ("/", "/sign-in/", "/api/v1/resources/", "/static/dashboard.js", "/nowhere/"):
        policy = world.admin.get(path).headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy


def test_second_replica_serves_tls_and_takes_the_first_ones_cookies(world):
    folder = world.sandbox.cluster.directory
    certificate, key = (next(folder.rglob(f"apiserver.{each}")) for each in ("crt", "key"))
    replica = world.start_web(f"--tls-cert-file={certificate}", f"--tls-private-key-file={key}")
    plain, secure = Visitor(world.web.url), Visitor(f"https://{replica.address}")
    secure.verify = str(certificate)
    cookies = sign_in(secure, world.sandbox.token).cookies
    assert [each.secure for each in cookies] == [True, True, True]

    assert not any(each.secure for each in sign_in(plain, world.sandbox.token).cookies)
    secure.cookies = plain.cookies
    headers = {"X-CSRFToken": csrf(plain, "/"), "Origin": secure.url}
    namespace = world.namespace()
    world.trigger(namespace, "one")
    assert (
        secure.post(f"/api/v1/resources/Trigger/{namespace}/one/pause/", headers=headers).status_code == 200
    )
    assert replica.stop() == 0


def test_sign_out_ends_the_sessions_sockets_on_every_replica_and_no_others(world):
    leaving, staying = Visitor(world.web.url), Visitor(world.web.url)
    for each in (leaving, staying):
        sign_in(each, world.sandbox.token)

    def cookies(visitor):
        return {"Cookie": "; ".join(f"{name}={value}" for name, value in visitor.cookies.items())}

    with world.start_web() as replica:
        other, copied = Visitor(replica.url), cookies(leaving)
        with (
            other.socket("/api/v1/resources/", additional_headers=copied) as ended,
            other.socket("/api/v1/resources/", additional_headers=cookies(staying)) as going_on,
        ):
            leaving.post("/sign-out/", headers={"X-CSRFToken": csrf(leaving, "/")})
            assert (
                "signed out"
                in receive_until(ended, lambda each: each["type"] == "error")[-1]["error"]["message"]
            )
            world.trigger(world.namespace(), "afterwards")
            receive_until(going_on, lambda each: "afterwards" in names(each))
        assert other.get("/", headers=copied).status_code == 401


@pytest.mark.slow
def test_renewed_certificate_is_served_and_a_half_written_pair_is_not(world, tmp_path):
    old, new = (Authority().issue("localhost") for _ in range(2))
    certificate, key = tmp_path / "tls.crt", tmp_path / "tls.key"
    certificate.write_text(old["tls.crt"])
    key.write_text(old["tls.key"])
    replica = world.start_web(f"--tls-cert-file={certificate}", f"--tls-private-key-file={key}")
    host, port = replica.address.split(":")

    def served():
        return ssl.get_server_certificate((host, int(port)), timeout=30)

    certificate.write_text(new["tls.crt"])
    eventually(lambda: "keeping the last certificate" in replica.log)
    assert served() == old["tls.crt"]
    key.write_text(new["tls.key"])
    eventually(lambda: served() == new["tls.crt"])
    assert replica.stop() == 0


@pytest.mark.slow
def test_wrong_set_up_is_one_line(world):
    started = {
        "--tls-private-key-file": world.run("runweb", "--tls-cert-file=/absent"),
        "cannot use the certificate": world.run(
            "runweb", "--tls-cert-file=/absent", "--tls-private-key-file=/absent"
        ),
        "cannot listen": world.run("runweb", f"--address={world.web.address}"),
    }
    for words, command in started.items():
        assert command.wait() in (1, 2)
        assert words in command.tail(1) and "Traceback" not in command.log


@pytest.mark.parametrize(
    ("watch", "options", "status"),
    [
        ("/api/v1/resources/", {"additional_headers": {}}, 401),
        ("/api/v1/resources/", {"origin": "http://elsewhere.invalid"}, 403),
        ("/api/v1/nothing/", {}, 404),
        ("/api/v1/resources/Trigger/a/b/pause/", {}, 400),
        ("/resources/Trigger/a/b/pause/", {}, 400),
    ],
)
def test_socket_is_refused(world, watch, options, status):
    with pytest.raises(InvalidStatus) as refusal, world.admin.socket(watch, **options):
        pass
    assert json.loads(refusal.value.response.body)["error"]["status"] == status


def test_socket_sends_what_the_route_answers_and_folds_a_burst(world):
    namespace = world.namespace()
    route = f"/api/v1/resources/?namespace={namespace}"
    with world.admin.socket(route) as feed:
        assert names(json.loads(feed.recv(60))) == []
        started = time.monotonic()
        for number in range(40):
            world.trigger(namespace, f"burst-{number}")
        messages = receive_until(feed, lambda each: len(names(each)) == 40)
        assert len(messages) <= 2 + 5 * (time.monotonic() - started)
    assert messages[-1]["data"] == world.admin.get(route).json()


def test_socket_follows_rbac_and_ends_with_the_token(world):
    mine, other = world.namespace(), world.namespace()
    user = world.user(mine)
    with user.socket("/api/v1/resources/") as feed:
        feed.recv(60)
        world.trigger(other, "theirs")
        world.trigger(mine, "mine")
        messages = receive_until(feed, names)
        assert [names(each) for each in messages if each["type"] == "update"] == [["mine"]]

        world.api.delete("RoleBinding", user.account, mine)
        receive_until(feed, lambda each: each["type"] == "update" and not names(each))

        world.api.delete("ServiceAccount", user.account, mine)
        assert receive_until(feed, lambda each: each["type"] == "error")[-1]["error"]["status"] == 401
        with pytest.raises(ConnectionClosed) as closed:
            feed.recv(60)
        assert closed.value.rcvd.code == 4401


@pytest.mark.slow
def test_client_that_stops_reading_is_dropped_while_the_others_go_on(world):
    namespace = world.namespace()
    route = f"/api/v1/resources/Trigger/{namespace}/large/"
    url = urlsplit(world.web.url)
    stalled = socket.create_connection((url.hostname, url.port))
    stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    # With a queue of one, the library stops reading the connection when we stop calling `recv`.
    options = {
        "sock": stalled,
        "max_queue": 1,
        "compression": None,
        "ping_interval": None,
        "close_timeout": 0,
    }
    edits = iter(range(10_000))

    def edit():
        world.trigger(namespace, "large", annotations={"padding": f"{next(edits)}" + "x" * 250_000})
        return world.web.records("dropped a socket that reads too slowly")

    with world.admin.socket(route, **options), world.admin.socket(route, max_queue=None) as healthy:
        eventually(edit, 90)
        world.api.delete("Trigger", "large", namespace)
        eventually(lambda: '"status":404' in healthy.recv(60))


@pytest.mark.slow
def test_without_the_api_server_nothing_is_served_until_it_is_back(world):
    proxy = world.sandbox.proxy()
    visitor = Visitor(world.start_web(proxy=proxy).url, world.sandbox.token)
    namespace = world.namespace()
    with visitor.socket("/api/v1/resources/") as feed:
        assert json.loads(feed.recv(60))["stale"] == []
        proxy.cut(new=True)
        messages = receive_until(feed, lambda each: each["type"] == "error")
    assert messages[-1]["error"]["status"] == 503
    assert visitor.get("/api/v1/resources/").json()["error"]["code"] == "unavailable"
    world.trigger(namespace, "meanwhile")
    proxy.resume()
    eventually(lambda: visitor.rows("resources/", namespace=namespace))
    eventually(lambda: "Pilothouse-Stale" not in visitor.get("/api/v1/resources/").headers)
