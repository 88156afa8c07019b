"""What the data plane and Cloud Monitoring say about events, and the conditions that follow from it."""
