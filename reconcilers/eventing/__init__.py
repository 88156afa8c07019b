"""Knative Brokers and Triggers, on Pub/Sub."""
