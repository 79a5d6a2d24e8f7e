"""CPU algorithms of `conv1d`."""
