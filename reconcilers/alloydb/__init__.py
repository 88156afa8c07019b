"""AlloyDB clusters and instances, as Config Connector's resources describe them."""
