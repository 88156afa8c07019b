"""One namespace with a cloud project of the same name, driven as a user would."""

import secrets

from controlplane.sandbox.waiting import eventually

API_VERSION = "alloydb.cnrm.cloud.google.com/v1beta1"
CLUSTER, INSTANCE, USER, BACKUP = "AlloyDBCluster", "AlloyDBInstance", "AlloyDBUser", "AlloyDBBackup"
PROTECTION = "pilothouse.dev/deletion-protection"
CNRM = "cnrm.cloud.google.com/"
MANAGER = (
    "runcontrollers",
    "--controllers="
    + ",".join(
        f"alloydb-{each}-controller" for each in ("cluster", "instance", "user", "backup", "connection")
    ),
    "--leader-elect=false",
    "--address=127.0.0.1:0",
    "--log-level=debug",
)


def document(kind, name, spec, namespace="shop", **metadata):
    metadata = {"name": name, "namespace": namespace, **metadata}
    spec = {field: value for field, value in spec.items() if value is not None}
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}


def cluster_spec(project="shop", **spec):
    network = {"networkRef": {"name": "default"}}
    return {"projectRef": {"external": project}, "location": "us-east1", "networkConfig": network} | spec


def instance_spec(cluster="db", **spec):
    return {"clusterRef": {"name": cluster}, "instanceType": "PRIMARY"} | spec


def user_spec(cluster="db", **spec):
    return {"clusterRef": {"name": cluster}, "userType": "ALLOYDB_BUILT_IN"} | spec


def backup_spec(project="shop", cluster="db", **spec):
    return {
        "projectRef": {"external": project},
        "location": "us-east1",
        "clusterNameRef": {"name": cluster},
    } | spec


def from_backup(**ref):
    return {"restoreBackupSource": {"backupNameRef": ref}}


def secondary_of(primary, **spec):
    config = {"primaryClusterNameRef": {"name": primary}}
    return {"clusterType": "SECONDARY", "secondaryConfig": config, "location": "us-west1"} | spec


FROM_SECRET = {"valueFrom": {"secretKeyRef": {"name": "pg", "key": "password"}}}
POOL = {"instanceType": "READ_POOL", "readPoolConfig": {"nodeCount": 1}}


EVERY_PROJECT = [{"namespaces": ["*"], "projects": ["*"]}]


def apply_policy(sandbox, **section):
    kind = {"apiVersion": "pilothouse.dev/v1alpha1", "kind": "ControlPlane"}
    spec = {"alloydb": {"allowedProjects": EVERY_PROJECT} | section}
    sandbox.api.apply(kind | {"metadata": {"name": "cluster"}, "spec": spec}, manager="tenant")


class Tenant:
    def __init__(self, sandbox):
        self.sandbox, self.api, self.cloud = sandbox, sandbox.api, sandbox.alloydb
        self.name = sandbox.create_namespace(f"t{secrets.token_hex(4)}")
        if not hasattr(sandbox, "alloydb_policy"):
            sandbox.alloydb_policy = apply_policy(sandbox)

    def path(self, cluster="db", instance="", location="us-east1"):
        name = f"projects/{self.name}/locations/{location}/clusters/{cluster}"
        return f"{name}/instances/{instance}" if instance else name

    def cluster(self, name="db", metadata=None, **spec):
        return self.api.apply(
            document(CLUSTER, name, cluster_spec(self.name, **spec), self.name, **metadata or {})
        )

    def instance(self, name="main", cluster="db", metadata=None, **spec):
        return self.api.apply(
            document(INSTANCE, name, instance_spec(cluster, **spec), self.name, **metadata or {})
        )

    def user(self, name="app", cluster="db", metadata=None, **spec):
        return self.api.apply(document(USER, name, user_spec(cluster, **spec), self.name, **metadata or {}))

    def backup(self, name="saved", cluster="db", metadata=None, **spec):
        return self.api.apply(
            document(BACKUP, name, backup_spec(self.name, cluster, **spec), self.name, **metadata or {})
        )

    def backup_path(self, name="saved"):
        return f"projects/{self.name}/locations/us-east1/backups/{name}"

    def users(self, cluster="db"):
        return self.cloud.contents(self.path(cluster))["users"]

    def delete_by_hand(self, name):
        with self.cloud.lock:
            for each in [each for each in self.cloud.resources if f"{each}/".startswith(f"{name}/")]:
                del self.cloud.resources[each]

    def ready_pair(self, **instance):
        self.cluster()
        self.instance(**instance)
        self.ready(CLUSTER, "db")
        return self.ready(INSTANCE, "main")

    def seed_cluster(self, name="db", **fields):
        fields = {"network": f"projects/{self.name}/global/networks/default"} | fields
        return self.cloud.seed(self.path(name), **{"labels": {"managed-by-cnrm": "true"}} | fields)

    def seed_instance(self, name="main", **fields):
        defaults = {"instance_type": "PRIMARY", "labels": {"managed-by-cnrm": "true"}}
        return self.cloud.seed(self.path("db", name), **defaults | fields)

    def secret(self, **texts):
        metadata = {"name": "pg", "namespace": self.name}
        self.api.apply({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": texts})

    def get(self, kind, name):
        return self.api.get(kind, name, self.name)

    def edit(self, kind, name, **spec):
        self.api.patch(kind, name, self.name, {"spec": spec})

    def annotate(self, kind, name, annotations):
        self.api.patch(kind, name, self.name, {"metadata": {"annotations": annotations}})

    def delete(self, kind, name):
        self.api.delete(kind, name, self.name)

    def ready(self, kind, name):
        return self.api.wait(kind, name, self.name, reason="UpToDate")

    def says(self, kind, name, reason, text=""):
        def said():
            ready = self.api.condition(kind, name, self.name)
            assert (ready.get("status"), ready.get("reason")) == ("False", reason) and text in ready[
                "message"
            ], ready
            return ready["message"]

        return eventually(said)

    def gone(self, kind, name):
        def absent():
            assert self.get(kind, name) is None, self.api.condition(kind, name, self.name)
            return True

        eventually(absent)

    def event(self, reason):
        return eventually(
            lambda: [e["message"] for e in self.api.list("v1/Event", self.name) if e["reason"] == reason]
        )[0]

    def poke(self, kind, name):
        self.annotate(kind, name, {"example.com/poke": secrets.token_hex(4)})

    def another_pass(self, kind, name):
        """Passes over one object never overlap, so when a second has read the cloud, the first has ended."""
        method = kind.replace("AlloyDB", "Get")
        for _ in range(2):
            reads = self.cloud.count(method, self.name)
            self.poke(kind, name)
            eventually(lambda reads=reads: self.cloud.count(method, self.name) > reads)

    @property
    def accepted(self):
        """Verb, ID and mask paths of each mutation that the cloud started, last backups aside."""
        with self.cloud.lock:
            mine = [each for each in self.cloud.accepted if f"/{self.name}/" in each.target]
        return [
            (each.verb, each.target.rpartition("/")[2], *each.mask)
            for each in mine
            if "-last-" not in each.target
        ]

    @property
    def mutating_calls(self):
        return sum(
            self.cloud.count(f"{verb}*", self.name)
            for verb in ("Create", "Update", "Delete", "Restore", "Promote")
        ) - len(self.last_backups)

    @property
    def last_backups(self):
        with self.cloud.lock:
            return [
                each
                for name, each in sorted(self.cloud.resources.items())
                if f"/{self.name}/" in name and "-last-" in name
            ]

    @property
    def resources(self):
        with self.cloud.lock:
            return sorted(
                name.rpartition("/")[2]
                for name in self.cloud.resources
                if f"/{self.name}/" in name and "-last-" not in name
            )

    def four_shapes(self):
        """A public primary, a read pool, a zonal instance and a secondary, applied dependents first."""
        public = {"enablePublicIp": True, "authorizedExternalNetworks": [{"cidrRange": "203.0.113.9/30"}]}
        by_ref = {"instanceType": None, "instanceTypeRef": {"name": "copy"}}
        self.instance(
            "pool",
            instanceType=None,
            instanceTypeRef={"external": "READ_POOL"},
            readPoolConfig={"nodeCount": 3},
        )
        self.instance("standby", "copy", **by_ref)
        self.instance("main", networkConfig=public, databaseFlags={"max_connections": "500"})
        self.instance("small", "zonal", availabilityType="ZONAL", gceZone="us-east1-c")
        self.cluster("copy", **secondary_of("db", deletionPolicy="FORCE"))
        self.cluster("zonal", displayName="Zonal")
        self.cluster("db", initialUser={"password": {"value": "correct horse"}})
        objects = [(INSTANCE, name) for name in ("pool", "standby", "main", "small")]
        objects += [(CLUSTER, name) for name in ("copy", "zonal", "db")]
        for each in objects:
            self.ready(*each)
        return objects
