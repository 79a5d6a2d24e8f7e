"""Operators as users call them: the decorator, the miss path, the registry and users' functions."""
