"""One read model, rendered by the REST API, the pages and the live socket."""
