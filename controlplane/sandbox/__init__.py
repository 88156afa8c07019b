"""A cluster and a cloud on loopback: real etcd and kube-apiserver, and emulators of Google's services."""

from controlplane.sandbox.sandbox import Sandbox

__all__ = ["Sandbox"]
