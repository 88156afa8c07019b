"""The AlloyDB objects of the fault suite: how users change them, and what must hold once the faults stop."""

import itertools
from contextlib import suppress
from dataclasses import dataclass, field

from reconcilers.kube.errors import NotFound
from tests.reconcilers.alloydb.tenant import (
    BACKUP,
    CLUSTER,
    CNRM,
    INSTANCE,
    PROTECTION,
    USER,
    from_backup,
    secondary_of,
)

_MOST = 3


@dataclass(eq=False)
class Database:
    """A cluster with an instance and a user, and the objects that were added to it later."""

    name: str
    # The cloud name for each object's kind and name.
    objects: dict = field(default_factory=dict)
    promoted: bool = False

    def has(self, suffix):
        return (CLUSTER, f"{self.name}-{suffix}") in self.objects


class Databases:
    def __init__(self, tenant, rng, doomed):
        self._tenant, self._rng, self._doomed = tenant, rng, doomed
        self._serial = itertools.count()
        self._live, self._held, self._abandoned = [], [], set()

    def change(self):
        roll = self._rng.random()
        if self._held and roll < 0.3:
            self._lift(self._held.pop())
        elif not self._live or (roll < 0.4 and len(self._live) < _MOST):
            self.create()
        else:
            database = self._rng.choice(self._live)
            moves = [self._edit] * 3 + [self._delete] * 2 + [self.restore, self.replicate]
            if self.is_ready(database):
                moves += [self.promote, self._abandon, self.delete_while_protected]
            self._rng.choice(moves)(database)

    def create(self):
        tenant, name = self._tenant, f"db{next(self._serial)}"
        path = tenant.path(name)
        database = Database(name, {(CLUSTER, name): path})
        database.objects |= {
            (INSTANCE, name): f"{path}/instances/{name}",
            (USER, name): f"{path}/users/{name}",
        }
        tenant.cluster(name)
        self._edit(database)
        self._live.append(database)
        return database

    def restore(self, database):
        tenant, name = self._tenant, database.name
        tenant.backup(name, name)
        # Its backup may be deleted before it is, and with no instance it could take no last one.
        skip = {"annotations": {"pilothouse.dev/skip-last-backup": "true"}}
        tenant.cluster(f"{name}-restored", skip, **from_backup(name=name))
        database.objects[BACKUP, name] = tenant.backup_path(name)
        database.objects[CLUSTER, f"{name}-restored"] = tenant.path(f"{name}-restored")

    def replicate(self, database):
        tenant, copy = self._tenant, f"{database.name}-copy"
        if not database.has("copy"):
            tenant.cluster(copy, **secondary_of(database.name, deletionPolicy="FORCE"))
            tenant.instance(copy, copy, instanceType="SECONDARY")
            database.objects[CLUSTER, copy] = tenant.path(copy, location="us-west1")
            database.objects[INSTANCE, copy] = tenant.path(copy, copy, "us-west1")

    def promote(self, database):
        if database.has("copy"):
            self._tenant.edit(CLUSTER, f"{database.name}-copy", clusterType="PRIMARY")
            database.promoted = True

    def delete_while_protected(self, database):
        self._live.remove(database)
        self._held.append(database)
        self._tenant.annotate(CLUSTER, database.name, {PROTECTION: "true"})
        for kind in self._rng.sample([CLUSTER, INSTANCE, USER], 3):
            self._tenant.delete(kind, database.name)

    def is_ready(self, database):
        return all(self._reason(*each) == "UpToDate" for each in database.objects)

    def check_settled(self):
        tenant, cloud = self._tenant, self._tenant.cloud
        objects = {key: path for each in (*self._live, *self._held) for key, path in each.objects.items()}
        stored = {
            (kind, each["metadata"]["name"])
            for kind in (CLUSTER, INSTANCE, USER, BACKUP)
            for each in tenant.api.list(kind, tenant.name)
        }
        assert stored == objects.keys(), (
            f"stuck deleting: {stored - objects.keys()}; gone: {objects.keys() - stored}"
        )
        held = {(kind, each.name) for each in self._held for kind in (CLUSTER, INSTANCE, USER)}
        for key in objects:
            wanted = "DeletionProtected" if key in held else "UpToDate"
            assert self._reason(*key) == wanted, f"untrue status: {key} {tenant.get(*key).get('status')}"
        wanted = {each for each in (*objects.values(), *self._abandoned) if "/users/" not in each}
        with cloud.lock:
            found = {each for each in cloud.resources if "-last-" not in each}
            assert found == wanted, f"leaked: {found - wanted}; missing: {wanted - found}"
            for each in (*self._live, *self._held):
                self._check_contents(each)

    def _check_contents(self, database):
        tenant, resources, name = self._tenant, self._tenant.cloud.resources, database.name
        flags = tenant.get(INSTANCE, name)["spec"]["databaseFlags"]
        assert resources[tenant.path(name, name)]["database_flags"] == flags, f"stale flags: {name}"
        password = tenant.get(USER, name)["spec"]["password"]["value"]
        assert tenant.users(name)[name]["password"] == password, f"stale password: {name}"
        if database.has("restored"):
            assert "backup_source" in resources[tenant.path(f"{name}-restored")], f"restored empty: {name}"
        if database.has("copy"):
            promotions = sum(each[:2] == ("promote", f"{name}-copy") for each in tenant.accepted)
            assert promotions == database.promoted, f"{name} was promoted {promotions} times"

    def _reason(self, kind, name):
        document = self._tenant.get(kind, name) or {}
        status = document.get("status", {})
        current = status and status.get("observedGeneration") == document["metadata"]["generation"]
        return status["conditions"][0]["reason"] if current else ""

    def _edit(self, database):
        number, name = self._rng.randrange(100, 1000), database.name
        self._tenant.instance(name, name, databaseFlags={"max_connections": str(number)})
        self._tenant.user(name, name, password={"value": f"secret-{number}"})

    def _abandon(self, database):
        for each in database.objects:
            self._tenant.annotate(*each, {f"{CNRM}deletion-policy": "abandon"})
        self._abandoned.update(database.objects.values())
        self._live.remove(database)
        self._delete_objects(database)

    def _delete(self, database):
        self._doomed.update(database.objects.values())
        self._live.remove(database)
        self._delete_objects(database)

    def _lift(self, database):
        self._doomed.update(database.objects.values())
        self._tenant.annotate(CLUSTER, database.name, {PROTECTION: None})
        self._delete_objects(database)

    def _delete_objects(self, database):
        for each in self._rng.sample(list(database.objects), len(database.objects)):
            with suppress(NotFound):
                self._tenant.delete(*each)
