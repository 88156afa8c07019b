"""The topics and subscriptions of inlets, targets and sources: making, keeping and deleting them."""
