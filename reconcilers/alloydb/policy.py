"""`spec.alloydb` of the ControlPlane: what each namespace may reach."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Annotated

from msgspec import Meta

from reconcilers.api import FieldError, Section, Value

Patterns = Annotated[tuple[str, ...], Meta(description="Names, in which * stands for any text.")]


class ProjectGrant(Value, frozen=True):
    namespaces: Patterns = ()
    projects: Patterns = ()


class ReferenceGrant(Value, frozen=True):
    from_namespaces: Patterns = ()
    to_namespaces: Patterns = ()


class Policy(Value, frozen=True):
    allowed_projects: Annotated[
        tuple[ProjectGrant, ...] | None,
        Meta(
            description="Which namespaces may create, adopt and restore anything in which projects. Absent: none."
        ),
    ] = None
    create_in_own_project: Annotated[
        bool, Meta(description="Whether every namespace may create databases in Pilothouse's own project.")
    ] = True
    allowed_references: Annotated[
        tuple[ReferenceGrant, ...] | None,
        Meta(description="Which namespaces may refer to objects in which others. Absent: none."),
    ] = None
    take_over_namespaces: Annotated[
        tuple[str, ...],
        Meta(description="The namespaces that Pilothouse manages even while Config Connector runs."),
    ] = ()

    def grants(self, namespace: str, project: str) -> bool:
        return any(
            _matches(namespace, grant.namespaces) and _matches(project, grant.projects)
            for grant in self.allowed_projects or ()
        )

    def allows_reference(self, source: str, target: str) -> bool:
        return source == target or any(
            _matches(source, grant.from_namespaces) and _matches(target, grant.to_namespaces)
            for grant in self.allowed_references or ()
        )


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _validate(policy: Policy) -> Iterator[FieldError]:
    for index, grant in enumerate(policy.allowed_projects or ()):
        if any("/" in project for project in grant.projects):
            yield FieldError(f"allowedProjects[{index}].projects", "takes project IDs, without projects/")
    if any("*" in namespace for namespace in policy.take_over_namespaces):
        yield FieldError("takeOverNamespaces", "takes whole names, not patterns")


SECTION = Section("alloydb", Policy, "What AlloyDB objects in each namespace may reach.", _validate)
