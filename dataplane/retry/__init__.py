"""Which targets' queues are read, and reading one."""
