"""What every controller shares: descriptors, gates, the manager, queues and status."""
