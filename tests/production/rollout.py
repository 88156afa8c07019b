"""Stands in for the Deployment controller and for Services, so that replicas can be replaced under traffic."""

import random
import socket
import threading
import time
from collections import defaultdict
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer


class Service(ThreadingTCPServer):
    """Joins each new connection to one of `endpoints`, which are ports on loopback."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Link)
        self.port, self.endpoints = self.server_address[1], []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Link(BaseRequestHandler):
    def handle(self):
        endpoint = "127.0.0.1", random.choice(self.server.endpoints)
        # As within a cluster, the pod sees the sender's own address.
        with socket.create_connection(endpoint, source_address=(self.client_address[0], 0)) as pod:
            threading.Thread(target=_pump, args=(self.request, pod), daemon=True).start()
            _pump(pod, self.request)


def _pump(source, sink):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


class Rollout:
    """The pods of the install's Deployments, oldest first. A pod is a list of containers."""

    def __init__(self, sandbox, stack):
        self._sandbox, self._stack = sandbox, stack
        self.pods = defaultdict(list)
        # By container: its Service, and the name of its port.
        self._services = {
            "webhook": (stack.enter_context(Service()), "https"),
            "broker": (stack.enter_context(Service(int(sandbox.broker_address.split(":")[1]))), "http"),
        }

    def add_pods(self, runtime, programs):
        """One more of each Deployment as it is stored now. Returns once they are ready."""
        webhook_url, added = f"https://127.0.0.1:{self._services['webhook'][0].port}", {}
        for deployment in self._sandbox.api.list("Deployment", self._sandbox.namespace):
            pod = deployment["spec"]["template"]["spec"]
            added[deployment["metadata"]["name"]] = [
                self._stack.enter_context(runtime(self._sandbox, programs, pod, spec, {}, webhook_url))
                for spec in pod["containers"]
            ]
        for name, containers in added.items():
            for each in containers:
                each.wait_for_probes()
            self.pods[name].append(containers)
            self._update_endpoints()

    def remove_oldest_pods(self):
        """As the kubelet ends them. Returns the containers' exit codes."""
        leaving = [container for pods in self.pods.values() for container in pods.pop(0)]
        self._update_endpoints()
        hooks = [each.spec["lifecycle"]["preStop"] for each in leaving if "lifecycle" in each.spec]
        time.sleep(max(each["sleep"]["seconds"] for each in hooks))
        return [each.stop(grace=60) for each in leaving]

    def _update_endpoints(self):
        ready = [container for pods in self.pods.values() for pod in pods for container in pod]
        for name, (service, port) in self._services.items():
            service.endpoints = [each.ports[port] for each in ready if each.name == name]
