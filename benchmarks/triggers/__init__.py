"""N waiting Triggers from process start to all Ready: Pilothouse, kopf and the floor."""
