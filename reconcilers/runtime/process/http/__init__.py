"""HTTP/1.1 for the hot path, on llhttp. It knows nothing of events, so the webhook uses its server too."""
