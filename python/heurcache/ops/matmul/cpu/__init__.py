"""One file for each algorithm of `matmul`. Every class that sets a `name` is registered."""
