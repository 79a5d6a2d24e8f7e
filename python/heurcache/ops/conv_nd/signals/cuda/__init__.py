"""GPU algorithms of `conv1d`."""
