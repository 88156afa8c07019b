"""The controllers and the runtime under them. Nothing here needs Django."""
