"""Sorts the tests into the three loops of the Makefile."""

import ssl

import pytest
from urllib3.util import create_urllib3_context

from tests import releases

pytest_plugins = ["controlplane.sandbox.fixtures"]

# A test that has one of these, even through another fixture, starts a cluster or a browser.
_HEAVY = {"sandbox", "new_sandbox", "module_new_sandbox", "manage", "module_manage", "browser"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for each in items:
        folders = each.path.relative_to(each.config.rootpath).parts
        if _HEAVY.intersection(each.fixturenames) or {"e2e", "faults", "production"}.intersection(folders):
            each.add_marker("sandbox")
        if "production" in folders:
            each.add_marker("slow")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    releases.may_unpack = item.get_closest_marker("slow") is not None


@pytest.fixture(autouse=True)
def _no_cluster_in_the_fast_loop(request, monkeypatch):
    """A test that starts one without a fixture fails with these words, instead of slowing `make test-fast`."""
    if not request.node.get_closest_marker("sandbox"):
        monkeypatch.setenv("KUBEBUILDER_ASSETS", "/mark this test `sandbox`")


@pytest.fixture
def strict_tls(monkeypatch):
    """Certificates are judged as by default since Python 3.13, which the image has."""

    def strict(create):
        def created(*args, **options):
            context = create(*args, **options)
            context.verify_flags |= ssl.VERIFY_X509_STRICT
            return context

        return created

    monkeypatch.setattr(ssl, "create_default_context", strict(ssl.create_default_context))
    monkeypatch.setattr("urllib3.connection.create_urllib3_context", strict(create_urllib3_context))
