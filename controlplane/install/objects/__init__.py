"""The Kubernetes objects of an install, one module for each sort."""
