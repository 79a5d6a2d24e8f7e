"""Broadcast arithmetic, activations and copies."""
