"""Channels: inlets whose targets stand in their own spec, where Knative's Subscription controller writes them."""
