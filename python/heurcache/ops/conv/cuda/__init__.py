"""The algorithms of `conv_bias` on a GPU. Each class here that sets a `name` is registered."""
