"""The event data plane: ingress, fanout, retry and filters. Nothing here needs Django."""
