"""Measuring and predicting. Nothing here knows a particular operator.

`measure` runs one trial at a time, `search` decides which to run, `space` orders a large parameter
space, `verify` compares results, and `predict` guesses from what was measured.
"""
