"""DomainMappings as the registry sees them."""

from reconcilers.api import Check, Feature
from reconcilers.domainmapping.claims import check_claims
from reconcilers.domainmapping.controller import DOMAINMAPPING
from reconcilers.domainmapping.leftovers import LEFTOVERS

DOMAIN_MAPPINGS = Feature(
    name="domainmapping",
    descriptors=(DOMAINMAPPING, LEFTOVERS),
    checks=(Check("upgrade", check_claims),),
    commands={"cleanup": "controlplane.cleanup:Command"},
)
