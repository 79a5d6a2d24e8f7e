"""One file for each algorithm of `conv_bias`. Every class that sets a `name` is registered."""
