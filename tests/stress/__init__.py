"""Seeded, bounded trials of kills, threads, memory and numerics. `make stress` runs them."""
