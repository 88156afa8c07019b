"""The manager, the data plane and the dashboard."""

import re

from controlplane.install.installation import Installation
from controlplane.install.objects.rbac import tenant_roles
from controlplane.sandbox.demo.sign_on import USER_PREFIX, USERS
from controlplane.sandbox.demo.stage import Stage
from reconcilers import registry
from reconcilers.runtime.manager.selection import select


def start(stage: Stage) -> None:
    token = stage.sandbox.cluster.directory / "sign-in-token"
    token.write_text(stage.sandbox.token)
    stage.env["PILOTHOUSE_BACKLOG_SECONDS"] = stage.env["PILOTHOUSE_PUBSUB_VERIFY_SECONDS"] = "5"
    stage.start("runcontrollers", "--address=127.0.0.1:0")
    stage.start("runbroker", f"--address={stage.sandbox.broker_address}")
    stage.start("runweb", "--address=127.0.0.1:0", f"--sign-in-token-file={token}")


def sign_in(stage: Stage) -> None:
    for role in tenant_roles(Installation(select(registry.load(), "*"), stage.sandbox.namespace)):
        stage.sandbox.api.apply(role, manager="demo")
    for user, role_name in USERS.items():
        binding = ("rolebinding", user, f"--clusterrole={role_name}", f"--user={USER_PREFIX}{user}")
        stage.sandbox.kubectl("create", *binding, f"--namespace={stage.namespace}")
    web = stage.commands["runweb"]
    link = web.wait_until(lambda: re.search(r"^Sign in: (\S+)\n", web.log, re.MULTILINE), "it served")
    stage.notes += [
        f"For kubectl, in another shell: source {stage.sandbox.directory / 'env'}",
        f"The logs are in {stage.sandbox.directory}. Ctrl-C ends everything.",
        "",
        "This link signs you in as the administrator, once. Sign out to try single sign-on as a tenant.",
        f"Sign in: {link[1]}",
    ]
