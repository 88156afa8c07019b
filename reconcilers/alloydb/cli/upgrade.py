"""For `doctor`: the objects that need a project grant, found without a call to Google."""

from collections.abc import AsyncIterator
from contextlib import suppress

from reconcilers.alloydb import names
from reconcilers.alloydb.adapters import ADAPTERS
from reconcilers.alloydb.cli.preview import Preview
from reconcilers.alloydb.policy import SECTION, ProjectGrant
from reconcilers.alloydb.records import pinned_name
from reconcilers.alloydb.references import Resolver
from reconcilers.api import CONTROL_PLANE_KEY, Client, ControlPlane, Finding, NotFound, Settings, Stalled


async def check_grants(client: Client, settings: Settings) -> AsyncIterator[Finding]:
    policy, _ = SECTION.read(await client.get(ControlPlane, CONTROL_PLANE_KEY))
    resolver, managed = Resolver(Preview(client), policy, settings.project, ADAPTERS), set()
    for shape in ADAPTERS:
        with suppress(NotFound):
            for obj in (await client.list(shape))[0]:
                namespace = obj.metadata.namespace
                with suppress(Stalled):
                    name = pinned_name(obj) or await resolver.name(obj)
                    project = names.project_of(name)
                    if not resolver.reaches(obj, name):
                        rule = {"allowedProjects": [ProjectGrant((namespace,), (project,))]}
                        message = f"{shape.KIND.name} {obj.key} may not create or adopt {name}"
                        yield Finding("warning", message, patch={SECTION.name: rule})
                    elif project != settings.project and not resolver.policy.grants(namespace, project):
                        managed.add((namespace, project))
    for namespace, project in sorted(managed):
        message = f"namespace {namespace} keeps its databases in {project}, but can add nothing there, not even a user"
        rule = {"allowedProjects": [ProjectGrant((namespace,), (project,))]}
        yield Finding("warning", message, patch={SECTION.name: rule})
