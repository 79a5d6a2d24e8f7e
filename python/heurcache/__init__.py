"""Run the fastest correct algorithm for each tensor problem, and remember the choice."""
