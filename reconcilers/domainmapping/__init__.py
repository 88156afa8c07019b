"""Knative DomainMappings, routed by the Gateway API or a Knative Ingress."""
