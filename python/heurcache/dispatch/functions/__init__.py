"""Operators and algorithms made from users' functions, and the trials that keep their data safe."""
