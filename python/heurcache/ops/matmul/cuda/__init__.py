"""The algorithms of `matmul` on a GPU. Each class here that sets a `name` is registered."""
