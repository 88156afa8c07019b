"""Knative Brokers and Triggers of class googlecloud, on Pub/Sub."""
