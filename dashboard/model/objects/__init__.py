"""Each watched object as the dashboard knows it: its kind, health, field managers and history."""
