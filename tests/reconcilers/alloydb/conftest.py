from functools import partial

import pytest

from tests.reconcilers.alloydb.tenant import MANAGER, Tenant, apply_policy


@pytest.fixture(scope="module")
def world(module_new_sandbox):
    """A sandbox of the module's own, since these tests edit the ControlPlane and the CRDs."""
    sandbox = module_new_sandbox()
    sandbox.alloydb.operations.seconds = 0.05
    return sandbox


@pytest.fixture(scope="module")
def manager(world, module_manage):
    return module_manage(*MANAGER, sandbox=world)


@pytest.fixture
def tenant(world, manager):
    return Tenant(world)


@pytest.fixture
def set_policy(world):
    yield partial(apply_policy, world)
    apply_policy(world)
