"""The REST API and its OpenAPI schema."""
