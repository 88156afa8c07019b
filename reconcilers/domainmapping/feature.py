"""DomainMappings as the registry sees them."""

from reconcilers.api import Feature
from reconcilers.domainmapping.controller import DOMAINMAPPING
from reconcilers.domainmapping.leftovers import LEFTOVERS

DOMAIN_MAPPINGS = Feature(
    name="domainmapping",
    descriptors=(DOMAINMAPPING, LEFTOVERS),
    commands={"cleanup": "controlplane.cleanup:Command"},
)
