"""Manifests and RBAC, generated from the descriptors."""
