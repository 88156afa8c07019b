"""The read model: what one web process knows of the cluster, and who may see which part. No Django in here."""
