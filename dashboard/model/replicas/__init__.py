"""What Pilothouse's own processes report, and whether that can be trusted now."""
