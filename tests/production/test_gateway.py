"""DomainMappings served by Traefik."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from controlplane.install.objects.rbac import MANAGER, manager_rbac
from controlplane.sandbox.process import free_port
from reconcilers.registry import load
from reconcilers.runtime.manager.selection import select
from tests.production.gateway import Site, configure, gateway_crds, listeners, traefik

CONTROLLERS = "serviceaccount-token,domainmapping"
REDIRECTED = {"networking.knative.dev/http-protocol": "redirected"}


@pytest.fixture(scope="module")
def cluster(module_new_sandbox, module_manage):
    sandbox = module_new_sandbox(extra_crds=gateway_crds())
    for each in manager_rbac(select(load(), CONTROLLERS).enabled, sandbox.namespace, per_controller=True):
        sandbox.api.apply(each)
    kubeconfig = sandbox.kubeconfig_for(sandbox.token_for(MANAGER, sandbox.namespace))
    flags = (
        f"--kubeconfig={kubeconfig}",
        f"--controllers={CONTROLLERS}",
        "--use-service-account-credentials",
    )
    module_manage("runcontrollers", "--address=127.0.0.1:0", *flags, sandbox=sandbox)
    with traefik(sandbox):
        yield sandbox


@pytest.fixture
def site(cluster):
    configure(cluster)
    return Site(cluster)


def test_http_and_https_reach_the_backend_and_deleting_leaves_the_gateway_as_it_was(cluster, site):
    site.map(tls=False)
    site.api.wait(*site.where)
    site.answers("http")
    site.map()
    assert site.api.wait(*site.where)["status"]["url"] == f"https://{site.domain}:{cluster.https_port}"
    site.answers("https")
    site.answers("http")
    site.delete()
    assert site.domain not in listeners(cluster) and None in listeners(cluster)
    assert site.api.list("ReferenceGrant", site.namespace) == []
    site.answers("http", 404, None)


def test_http_is_redirected_only_while_https_is_served(cluster, site):
    redirect = (301, f"https://{site.domain}:{cluster.https_port}/cart")
    configure(cluster, httpsPort=free_port())  # Traefik has no entry point there
    site.map(REDIRECTED)
    site.api.wait(*site.where, status="False", reason="PortUnavailable")
    site.answers("http")

    configure(cluster)
    site.answers("http", *redirect)
    site.answers("https")
    site.api.wait(*site.where)

    site.api.delete("v1/Secret", site.domain, site.namespace)
    site.api.wait(*site.where, status="False", reason="SecretNotFound")
    assert site.domain not in listeners(cluster)
    site.answers("http")
    site.store_certificate()
    site.answers("http", *redirect)
    site.answers("https")


def test_mappings_made_at_once_each_get_a_listener_up_to_their_namespaces_share(cluster, site):
    configure(cluster, listenersPerNamespace=3)
    sites = [site, *(Site(cluster, site.namespace) for _ in range(2)), *(Site(cluster) for _ in range(5))]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(Site.map, sites))
    for each in sites:
        each.answers("https")
    extra = Site(cluster, site.namespace)
    extra.map()
    extra.api.wait(*extra.where, status="False", reason="TooManyListeners")
    site.delete()
    extra.answers("https")
