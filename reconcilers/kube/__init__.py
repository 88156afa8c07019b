"""Access to the Kubernetes API: typed objects, the client and the watch cache."""
