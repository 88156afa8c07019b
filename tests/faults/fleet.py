"""Two managers under the generated RBAC, each behind a proxy of its own, restarted as a kubelet would."""

import itertools
import sys
from pathlib import Path

from controlplane.install.objects.rbac import MANAGER, manager_rbac
from controlplane.sandbox.process import Process
from controlplane.sandbox.waiting import eventually
from reconcilers.registry import load
from reconcilers.runtime.manager.selection import select

CONTROLLERS = (
    "serviceaccount-token,broker,trigger,channel-controller,pingsource-controller,cloudpubsubsource-controller,"
    + "".join(f"cloud{each}source-controller," for each in ("storage", "scheduler", "build", "auditlogs"))
    + ",".join(f"alloydb-{noun}-controller" for noun in ("cluster", "instance", "user", "backup"))
)


class Fleet:
    def __init__(self, sandbox, sabotage):
        self._sandbox, self._sabotage, self._serial = sandbox, sabotage, itertools.count()
        for each in manager_rbac(select(load(), CONTROLLERS).enabled, sandbox.namespace, per_controller=True):
            sandbox.api.apply(each)
        self.proxies = [sandbox.proxy(), sandbox.proxy()]
        self.managers = [self._start(0), self._start(1)]

    def close(self):
        for each in self.managers:
            each.kill()

    def restart_the_dead(self):
        for slot, each in enumerate(self.managers):
            if each.returncode is not None:
                code = each.kill()
                assert code < 0 or "lost leadership" in each.tail(3), f"a manager crashed:\n{each.tail(40)}"
                self.managers[slot] = self._start(slot)

    def leader(self, other_than=None):
        """The slot of the live manager that holds the Lease."""

        def find():
            self.restart_the_dead()
            lease = self._sandbox.api.get("Lease", "pilothouse-controller-manager", self._sandbox.namespace)
            holder = lease and lease["spec"].get("holderIdentity")
            return [
                slot
                for slot, each in enumerate(self.managers)
                if holder and holder in each.log and slot != other_than
            ]

        return eventually(find, 120, "no manager leads")[0]

    def standby(self):
        """The slot of the other one, once its caches are warm."""
        slot = 1 - self.leader()

        def warm():
            self.restart_the_dead()
            return (
                '"state": "Standby"' in self.managers[slot].log
                or "became the leader" in self.managers[slot].log
            )

        eventually(warm, 120)
        return slot

    def _start(self, slot):
        sandbox = self._sandbox
        kubeconfig = sandbox.kubeconfig_for(
            sandbox.token_for(MANAGER, sandbox.namespace, 86400), self.proxies[slot]
        )
        argv = [
            *(sys.executable, "-m", "tests.faults.sabotage", self._sabotage, "runcontrollers"),
            f"--kubeconfig={kubeconfig}",
            f"--controllers={CONTROLLERS}",
            "--address=127.0.0.1:0",
            "--use-service-account-credentials",
            "--leader-elect-lease-duration=4s",
            "--leader-elect-renew-deadline=3s",
            "--leader-elect-retry-period=300ms",
        ]
        env = {**sandbox.env, "PYTHONPATH": str(Path(__file__).parents[2])}
        return Process("manager", argv, sandbox.directory / f"manager-{next(self._serial)}.log", env)
