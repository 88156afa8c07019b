"""An event, and its forms in HTTP, JSON and Pub/Sub."""
