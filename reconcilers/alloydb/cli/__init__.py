"""What `plan`, `export` and `doctor` do with AlloyDB. They only read."""
