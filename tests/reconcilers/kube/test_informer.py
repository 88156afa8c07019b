"""The watch cache against a real API server, through a proxy that can fail as networks do."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from reconcilers.kube import client as client_module
from reconcilers.kube.cache import Cache
from reconcilers.kube.client import connect
from reconcilers.kube.core import ConfigMap
from reconcilers.kube.errors import ConfigurationError, Forbidden
from reconcilers.kube.objects import Key


def put(sandbox, namespace, name, **data):
    metadata = {"name": name, "namespace": namespace}
    return sandbox.api.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})


async def until(check):
    async with asyncio.timeout(60):
        while not check():
            await asyncio.sleep(0.02)


@asynccontextmanager
async def watching(kubeconfig, namespace, **options):
    async with connect(str(kubeconfig)) as client, Cache(client, **options) as cache:
        with cache.watch(ConfigMap, namespace) as informer:
            await informer.wait_settled()
            changes = []
            informer.subscribe(
                lambda old, new: changes.append((old and old.metadata.name, new and new.metadata.name))
            )
            yield client, informer, changes


def colour(config_map):
    return config_map.data.get("colour")


async def test_list_is_paged_and_indexes_follow_changes(sandbox, namespace, monkeypatch):
    monkeypatch.setattr(client_module, "PAGE_SIZE", 2)
    for number in range(5):
        put(sandbox, namespace, f"c{number}", colour="red")
    async with watching(sandbox.kubeconfig, namespace) as (client, informer, _):
        assert len(informer.find(colour, "red")) == 5
        assert client.requests["200", "GET"] >= 3
        put(sandbox, namespace, "c1", colour="blue")
        sandbox.api.delete("ConfigMap", "c2", namespace)
        await until(lambda: len(informer.find(colour, "red")) == 3)
        assert [each.metadata.name for each in informer.find(colour, "blue")] == ["c1"]


async def test_event_of_over_a_megabyte_arrives(sandbox, namespace):
    async with watching(sandbox.kubeconfig, namespace) as (client, informer, _):
        await client.create(ConfigMap, Key(namespace, "big"), {"binaryData": {"x": bytes(1_040_000)}})
        await until(lambda: informer.get(Key(namespace, "big")))
        assert len(informer.get(Key(namespace, "big")).binary_data["x"]) == 1_040_000


async def test_cut_watch_resumes_without_a_list(sandbox, namespace):
    proxy = sandbox.proxy()
    async with watching(sandbox.kubeconfig_for(proxy=proxy), namespace) as (_, informer, changes):
        proxy.cut(new=True)
        await until(lambda: informer.error)
        put(sandbox, namespace, "brief")
        sandbox.api.delete("ConfigMap", "brief", namespace)
        proxy.resume()
        # A list would never have shown it.
        await until(lambda: changes == [(None, "brief"), ("brief", None)])
        assert informer.error is None


async def test_silent_connection_is_noticed(sandbox, namespace):
    proxy = sandbox.proxy()
    async with watching(sandbox.kubeconfig_for(proxy=proxy), namespace, watch_seconds=(1, 1)) as (
        client,
        _,
        changes,
    ):
        await until(lambda: client.requests["200", "GET"] >= 2)
        proxy.stall(new=False)
        put(sandbox, namespace, "late")
        await until(lambda: changes == [(None, "late")])


async def test_refresh_sees_past_a_stalled_watch(sandbox, namespace):
    proxy = sandbox.proxy()
    async with watching(sandbox.kubeconfig_for(proxy=proxy), namespace) as (client, informer, changes):
        await until(lambda: client.requests["200", "GET"] >= 2)
        proxy.stall(new=False)
        put(sandbox, namespace, "unseen")
        await informer.refresh()
        assert changes == [(None, "unseen")]


async def test_own_write_is_never_undone_by_an_older_event(sandbox, namespace):
    put(sandbox, namespace, "a", colour="red")
    proxy, key = sandbox.proxy(), Key(namespace, "a")
    async with watching(sandbox.kubeconfig_for(proxy=proxy), namespace) as (client, informer, changes):
        await until(lambda: client.requests["200", "GET"] >= 2)
        proxy.stall(new=False)
        put(sandbox, namespace, "a", colour="green")
        informer.observe(await client.patch(ConfigMap, key, {"data": {"colour": "blue"}}))
        put(sandbox, namespace, "marker")
        proxy.resume()
        await until(lambda: (None, "marker") in changes)
        assert changes == [("a", "a"), (None, "marker")]
        assert colour(informer.get(key)) == "blue"


async def test_too_old_watch_relists_and_tells_what_vanished(new_sandbox):
    sandbox = new_sandbox(crds=False)
    for name in ("gone", "replaced", "same"):
        put(sandbox, "default", name)
    proxy = sandbox.proxy()
    async with watching(sandbox.kubeconfig_for(proxy=proxy), "default") as (_, _, changes):
        proxy.cut(new=True)
        for name in ("gone", "replaced"):
            sandbox.api.delete("ConfigMap", name, "default")
        put(sandbox, "default", "replaced")
        put(sandbox, "default", "brief")
        sandbox.api.delete("ConfigMap", "brief", "default")
        sandbox.compact()
        sandbox.stop_api_server()
        sandbox.start_api_server()
        proxy.resume()
        await until(lambda: ("gone", None) in changes)
        assert changes == [("replaced", None), (None, "replaced"), ("gone", None)]


async def test_forbidden_watch_says_so_and_heals(sandbox, namespace):
    kubeconfig = sandbox.kubeconfig_for(sandbox.token_for("reader", namespace))
    async with watching(kubeconfig, namespace) as (_, informer, _):
        assert isinstance(informer.error, Forbidden) and not informer.synced
        assert "not allowed to list and watch configmaps" in informer.problem
        sandbox.kubectl(
            "create",
            "rolebinding",
            "r",
            "-n",
            namespace,
            "--clusterrole=cluster-admin",
            f"--serviceaccount={namespace}:reader",
        )
        await until(lambda: informer.synced and informer.error is None)


@pytest.mark.parametrize("content", [None, "", "token: s3cret\n  x: [", "just text"])
async def test_unusable_kubeconfig_is_one_line_without_its_content(tmp_path, content):
    if content is not None:
        (tmp_path / "config").write_text(content)
    with pytest.raises(ConfigurationError, match="kubeconfig") as refusal:
        async with connect(str(tmp_path / "config")):
            pass
    assert "\n" not in str(refusal.value) and "s3cret" not in str(refusal.value)


async def test_kubeconfig_saved_on_windows_works(sandbox, tmp_path):
    (tmp_path / "config").write_text(sandbox.kubeconfig.read_text(), encoding="utf-8-sig", newline="\r\n")
    async with connect(str(tmp_path / "config")) as client:
        assert await client.request("GET", "/readyz") == b"ok"
