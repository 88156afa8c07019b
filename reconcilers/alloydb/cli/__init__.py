"""What `plan` and `export` do with AlloyDB. Both only read."""
