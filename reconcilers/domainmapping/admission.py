"""Defaults and validation for DomainMappings. The webhook and the controller run the same functions."""

from collections.abc import Iterator

from msgspec.structs import replace

from reconcilers.api import Admission, Default, FieldError, Review
from reconcilers.domainmapping.settings import DNS_LABEL, OBJECT_NAME
from reconcilers.domainmapping.types import (
    CREATOR,
    HTTP_PROTOCOL,
    LAST_MODIFIER,
    LISTENER_ON,
    PRESERVE_HOST,
    DomainMapping,
    DomainMappingSpec,
)

Faults = Iterator[FieldError]


def default(review: Review[DomainMapping]) -> Iterator[Default]:
    mapping, old = review.object, review.old
    annotations = mapping.metadata.annotations
    if mapping.spec.ref is not None and not mapping.spec.ref.namespace:
        yield Default(("spec", "ref", "namespace"), mapping.metadata.namespace)
    if old is None:
        wanted = {CREATOR: review.user, LAST_MODIFIER: review.user}
    else:
        # A replace from a file leaves both out, and means no change by that.
        before = old.metadata.annotations
        wanted = {name: before.get(name, "") for name in (CREATOR, LAST_MODIFIER) if name not in annotations}
        if _defaulted(mapping) != _defaulted(old):
            wanted[LAST_MODIFIER] = review.user
    for name, user in wanted.items():
        if user and annotations.get(name) != user:
            yield Default(("metadata", "annotations", name), user)


def validate(review: Review[DomainMapping]) -> Faults:
    mapping = review.object
    yield from _domain(mapping, review.settings.cluster_domain)
    for name in HTTP_PROTOCOL:
        value = mapping.metadata.annotations.get(name, "")
        if value.lower() not in ("", "enabled", "redirected"):
            yield FieldError(
                _annotation(name), f'"{value}" is no protocol option; write enabled or redirected'
            )
    if (value := mapping.metadata.annotations.get(PRESERVE_HOST, "false")) not in ("true", "false"):
        yield FieldError(_annotation(PRESERVE_HOST), f'"{value}" is not valid; write true or false')
    if review.old is not None:
        yield from _authors(mapping, review.old)
    yield from _ref(mapping)
    if mapping.spec.tls is not None and not OBJECT_NAME.fullmatch(mapping.spec.tls.secret_name):
        yield FieldError("spec.tls.secretName", "must be the name of a Secret in this namespace")


def _domain(mapping: DomainMapping, cluster_domain: str) -> Faults:
    labels = mapping.domain.split(".")
    if mapping.metadata.generate_name:
        yield FieldError("metadata.generateName", "is not allowed; the name is the domain, so write it out")
    if len(labels) < 2 or not all(map(DNS_LABEL.fullmatch, labels)):
        fix = "write two or more DNS labels of up to 63 characters each, such as app.example.com"
        yield FieldError("metadata.name", f'"{mapping.domain}" is no domain; {fix}')
    elif mapping.domain.endswith(f".{cluster_domain}"):
        yield FieldError("metadata.name", f"may not be under {cluster_domain}, the cluster's own domain")


def _authors(mapping: DomainMapping, old: DomainMapping) -> Faults:
    new, before = mapping.metadata.annotations, old.metadata.annotations
    if new.get(CREATOR) != before.get(CREATOR):
        yield FieldError(_annotation(CREATOR), "cannot be changed; leave it out")
    if new.get(LAST_MODIFIER) != before.get(LAST_MODIFIER) and _defaulted(mapping) == _defaulted(old):
        yield FieldError(_annotation(LAST_MODIFIER), "changes only with the spec; leave it out")


def _ref(mapping: DomainMapping) -> Faults:
    ref, namespace = mapping.spec.ref, mapping.metadata.namespace
    if ref is None:
        yield FieldError("spec.ref", "is required; give the apiVersion, kind and name of a Service")
        return
    for name, value in (("apiVersion", ref.api_version), ("kind", ref.kind), ("name", ref.name)):
        if not value:
            yield FieldError(f"spec.ref.{name}", "is required")
    if ref.group:
        yield FieldError("spec.ref.group", "is not allowed; write the group in apiVersion")
    if ref.namespace not in ("", namespace):
        yield FieldError("spec.ref.namespace", f"must be this object's own, {namespace}; leave it out")


def _defaulted(mapping: DomainMapping) -> DomainMappingSpec:
    spec = mapping.spec
    if spec.ref is None or spec.ref.namespace:
        return spec
    return replace(spec, ref=replace(spec.ref, namespace=mapping.metadata.namespace))


def _annotation(name: str) -> str:
    return f"metadata.annotations[{name}]"


ADMISSION = Admission(kind=DomainMapping, default=default, validate=validate, annotations=(LISTENER_ON,))
