"""Turns a problem into a plan. It knows no particular operator.

`constraints` says which candidates may serve, and `choose` picks one without measuring. `due` says
what is left to measure, `pacing` when, and `tuner` does it. `state` holds what a process has
learnt, `rankings` what its stores have, and `explain` sets it all out in a report.
"""
